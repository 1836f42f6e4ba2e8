//! The key file, whose format is in `docs/encryption.md`. A key may have been typed anywhere in it, so an error names a
//! line and quotes nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::aes::Key;
use crate::{Error, Result};

/// The name under which an AAD prefix is for every file.
const ANY_FILE: &str = "*";

/// Each name has its keys in the order in which they are tried.
#[derive(Default)]
pub struct KeyFile {
    pub(super) ids: BTreeMap<String, Vec<Key>>,
    pub(super) footer: Vec<Key>,
    pub(super) columns: BTreeMap<String, Vec<Key>>,
    pub(super) allows_ctr: bool,
    aad_prefixes: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    ids: BTreeMap<String, Spanned<Value>>,
    footer: Option<Spanned<Value>>,
    columns: BTreeMap<String, Spanned<Value>>,
    aad_prefixes: BTreeMap<String, String>,
    allow_ctr: bool,
}

impl KeyFile {
    /// Without a path, it has no keys.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = std::fs::read_to_string(path).map_err(|error| Error::invalid(format!("it cannot be read: {error}")));
        text.and_then(|text| Self::parse(&text))
            .map_err(|error| error.in_file(&format!("--key-file {}", path.display())))
    }

    fn parse(text: &str) -> Result<Self> {
        let on_line = |span: Option<Range<usize>>, why: &str| {
            let before = text.bytes().take(span.map_or(0, |span| span.start));
            Error::invalid(format!("line {} {why}", 1 + before.filter(|&byte| byte == b'\n').count()))
        };
        let not_toml = "is not valid TOML; put each key in quotes, and give each name once";
        text.parse::<toml::Table>().map_err(|error| on_line(error.span(), not_toml))?;
        let unknown = "does not fit; the file may have footer, allow_ctr, [ids], [columns] and [aad_prefixes], and a \
                       name with a dot needs quotes";
        let written: Written = toml::from_str(text).map_err(|error| on_line(error.span(), unknown))?;
        let keys = |value: &Spanned<Value>| {
            let listed = value.get_ref().as_array().map_or(std::slice::from_ref(value.get_ref()), Vec::as_slice);
            listed
                .iter()
                .map(|one| key(one).map_err(|why| on_line(Some(value.span()), &why)))
                .collect::<Result<Vec<_>>>()
        };
        let by_name = |table: BTreeMap<String, Spanned<Value>>| {
            table.into_iter().map(|(name, value)| Ok((name, keys(&value)?))).collect::<Result<_>>()
        };
        Ok(Self {
            ids: by_name(written.ids)?,
            footer: written.footer.as_ref().map(keys).transpose()?.unwrap_or_default(),
            columns: by_name(written.columns)?,
            allows_ctr: written.allow_ctr,
            aad_prefixes: BTreeMap::from_iter(
                written.aad_prefixes.into_iter().map(|(name, prefix)| (name.trim_matches('/').to_owned(), prefix)),
            ),
        })
    }

    /// The prefix whose name is the longest end of the path or, failing that, of the nearest folder above it.
    pub(super) fn aad_prefix(&self, path: &str) -> Option<&[u8]> {
        let slashes = || path.match_indices('/').map(|(at, _)| at);
        let ends = [path.len()].into_iter().chain(path.rmatch_indices('/').map(|(at, _)| at));
        let starts = || [0].into_iter().chain(slashes().map(|at| at + 1));
        let names = ends.flat_map(|end| starts().filter_map(move |start| path.get(start..end)));
        names.chain([ANY_FILE]).find_map(|name| self.aad_prefixes.get(name)).map(String::as_bytes)
    }
}

/// Or what is wrong with its line.
fn key(value: &Value) -> Result<Key, String> {
    let text = value.as_str().ok_or("needs a key in quotes, or a list of them; a name with a dot needs quotes too")?;
    let bytes = from_hex(text).or_else(|| BASE64_STANDARD.decode(text).ok());
    Key::new(&bytes.ok_or("has a key that is neither hex nor base64")?).map_err(|why| format!("has a key that {why}"))
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    text.as_bytes().chunks(2).map(|pair| Some(digit(&pair[0])? << 4 | digit(pair.get(1)?)?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_gives_the_aad_prefix() {
        let text = "[aad_prefixes]\n'*' = 'any'\n'sales/' = 'folder'\n'/old/sales' = 'old'\n'sales/b' = 'file'";
        let keys = KeyFile::parse(text).unwrap();
        let paths = ["s3://lake/sales/day=1/a", "/old/sales/a", "old/sales/b", "presales/a"];
        let found = paths.map(|path| str::from_utf8(keys.aad_prefix(path).unwrap()).unwrap());
        assert_eq!(found, ["folder", "old", "file", "any"]);
    }
}
