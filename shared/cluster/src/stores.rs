//! What sets a store's objects apart from a node's files: every worker can read them, and none can lose them.

/// Whether a path or a location is in a store, or on a web server.
pub fn is_url(path: &str) -> bool {
    let scheme = path.bytes().take_while(u8::is_ascii_alphanumeric).count();
    scheme > 0 && path[scheme..].starts_with("://")
}
