//! LIKE patterns.

/// A pattern is a list of these two and of bytes.
pub const ANY_CHARACTER: u16 = 256;
pub const ANY_TEXT: u16 = 257;

/// A backslash makes the next character plain, and is itself plain at the end.
pub fn tokens(pattern: &str) -> Vec<u16> {
    let (mut tokens, mut bytes) = (Vec::new(), pattern.bytes());
    while let Some(byte) = bytes.next() {
        tokens.push(match byte {
            b'_' => ANY_CHARACTER,
            b'%' => ANY_TEXT,
            b'\\' => bytes.next().unwrap_or(byte).into(),
            _ => byte.into(),
        });
    }
    tokens
}

/// What every match starts with, and whether everything that starts with it matches.
pub fn prefix(pattern: &str) -> (Vec<u8>, bool) {
    let tokens = tokens(pattern);
    let prefix: Vec<u8> = tokens.iter().map_while(|&token| token.try_into().ok()).collect();
    let rest = &tokens[prefix.len()..];
    (prefix, !rest.is_empty() && rest.iter().all(|&token| token == ANY_TEXT))
}
