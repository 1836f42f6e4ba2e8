//! Text from files, statements and servers, made so that whatever displays it shows it and does not act on it.

use std::fmt::Write;

/// Control characters, line breaks, and the marks that reorder the text around them.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// On one line. The escapes are JSON's.
pub fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => shown.push_str("\\n"),
            '\r' => shown.push_str("\\r"),
            '\t' => shown.push_str("\\t"),
            _ if is_active(character) => _ = write!(shown, "\\u{:04x}", u32::from(character)),
            _ => shown.push(character),
        }
    }
    shown
}

/// The same, but each line break becomes `joint`.
pub fn escaped_lines(text: &str, joint: &str) -> String {
    Vec::from_iter(text.split('\n').map(escaped)).join(joint)
}
