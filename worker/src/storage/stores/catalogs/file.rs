//! Reads `--catalog-file`. It holds secrets, so an error gives a line's number and never its text.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use url::Url;

use crate::{Error, Result};

/// The keys are those that Iceberg's own clients take.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Entry {
    pub uri: String,
    pub warehouse: Option<String>,
    /// What follows `/v1/`, for a catalog that does not say so itself.
    pub prefix: Option<String>,
    pub token: Option<String>,
    /// OAuth's `ID:SECRET`.
    pub credential: Option<String>,
    pub scope: Option<String>,
    pub oauth2_server_uri: Option<String>,
    /// The service for which requests get Amazon's signatures.
    pub signing_name: Option<String>,
    pub signing_region: Option<String>,
}

const KEYS: &str = "uri and, in quotes like it, any of warehouse, prefix, token, credential, scope, oauth2-server-uri, \
                    signing-name and signing-region";

fn is_plain_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| {
        let has_more = url.authority().contains('@') || url.query().or(url.fragment()).is_some();
        matches!(url.scheme(), "https" | "http") && !has_more
    })
}

fn fault(entry: &Entry) -> Option<&'static str> {
    let ways = [&entry.token, &entry.credential, &entry.signing_name].into_iter().flatten().count();
    let is_word = |text: &String| !text.is_empty() && text.bytes().all(|letter| letter.is_ascii_graphic());
    if !entry.oauth2_server_uri.iter().chain([&entry.uri]).all(|url| is_plain_url(url)) {
        Some("a URL must start with https:// or http://, and have no user, password or query")
    } else if ways > 1 {
        Some("give only one of token, credential and signing-name")
    } else if ![&entry.token, &entry.signing_name, &entry.signing_region].into_iter().flatten().all(is_word) {
        Some("token, signing-name and signing-region must be ASCII, without spaces")
    } else {
        None
    }
}

pub fn read(path: &Path) -> Result<BTreeMap<String, Entry>> {
    let read = || {
        let text = std::fs::read_to_string(path)?;
        let entries: BTreeMap<String, Entry> = toml::from_str(&text).map_err(|error| {
            let line = text.bytes().take(error.span().unwrap_or_default().start).filter(|&byte| byte == b'\n').count();
            Error::invalid(format!("line {} is wrong; each catalog is a [NAME] with {KEYS}", line + 1))
        })?;
        match entries.iter().find_map(|(name, entry)| Some((name, fault(entry)?))) {
            Some((name, fault)) => Err(Error::invalid(format!("in the catalog {name}, {fault}"))),
            None => Ok(entries),
        }
    };
    read().map_err(|error| error.in_file(&path.to_string_lossy()).noting("check --catalog-file"))
}
