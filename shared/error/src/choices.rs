//! Lists of what would have been valid, for the end of a message.

use std::fmt;

/// The valid choices for a message, cut short where there are very many.
pub fn choices(names: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 40;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| name.to_string()).collect();
    match names.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The valid ids among `count`, for a message.
pub fn id_choices(count: usize) -> String {
    match count {
        0 => "there are none".to_owned(),
        1 => "the only one is 0".to_owned(),
        _ => format!("choose from 0 to {}", count - 1),
    }
}
