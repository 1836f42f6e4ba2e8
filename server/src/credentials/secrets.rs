//! Files that hold tokens, a password or a key.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// Other programs start comments and headings with these. Taken for a token, such a line would be easy to guess.
const NOT_TOKENS: [&str; 4] = [";", "//", "--", "["];

/// Without the mark that some editors put first.
pub fn read(path: &Path) -> Result<String> {
    let named = || format!("cannot read {}", path.display());
    let bytes = std::fs::read(path).with_context(named)?;
    ensure!(!bytes.contains(&0), "{} is not plain text; save it as UTF-8", path.display());
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

fn others_may(path: &Path, bit: u32) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & bit != 0)
}

pub fn check_writers(path: &Path) -> Result<()> {
    let name = path.display();
    ensure!(!others_may(path, 0o002), "every user of this machine can change {name}; run `chmod o-rw {name}`");
    Ok(())
}

/// For a server, which is only as closed as its files.
pub fn check_mode(path: &Path) -> Result<()> {
    check_writers(path)?;
    if others_may(path, 0o004) {
        tracing::warn!("the mode of {0} lets every user read it; run `chmod o-rw {0}`", path.display());
    }
    Ok(())
}

/// No message quotes the file.
fn parse_tokens(text: &str) -> Result<Vec<String>> {
    let mut tokens = Vec::new();
    for (at, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        // Files that were joined have a mark at the start of each.
        let mut words =
            line.trim_start_matches('\u{feff}').split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(token) = words.next() else { continue };
        if let Some(start) = NOT_TOKENS.iter().find(|start| token.starts_with(**start)) {
            bail!("line {}: a token cannot start with {start}, and a comment starts with #", at + 1);
        }
        let is_plain = words.next().is_none() && token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(is_plain, "line {}: a token is one word of ASCII, and a comment starts with #", at + 1);
        tokens.push(token.to_owned());
    }
    Ok(tokens)
}

/// At least one.
pub fn tokens(path: &Path) -> Result<Vec<String>> {
    let tokens = parse_tokens(&read(path)?).with_context(|| path.display().to_string())?;
    ensure!(!tokens.is_empty(), "{} holds no token", path.display());
    Ok(tokens)
}
