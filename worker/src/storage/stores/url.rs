//! The URL of an object, or of a folder of them.

use object_store::path::Path;

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Service {
    S3,
    Gcs,
    Azure,
    Web,
}

/// A bucket, a container or a web server.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub service: Service,
    /// For a web server, its scheme, host and port.
    pub name: String,
}

#[derive(Debug, Clone)]
pub struct ObjectUrl {
    pub bucket: Bucket,
    /// As the store knows it, without a slash at either end. No name in it leads to another folder.
    pub key: Path,
}

/// What may be shown of a URL that was refused. Its user info or its query may be a secret.
fn shown(text: &str) -> String {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    match rest.split_once(['?', '#']) {
        _ if rest.contains('@') => format!("{scheme}://..."),
        Some((before, _)) => format!("{scheme}://{before}?..."),
        None => text.to_owned(),
    }
}

fn bucket(scheme: &str, authority: &str, key: &str) -> Result<Bucket> {
    let service = match scheme {
        "s3" | "s3a" => Service::S3,
        "gs" => Service::Gcs,
        "az" => Service::Azure,
        "https" | "http" => Service::Web,
        _ => return Err(Error::unsupported("a store's URL starts with s3://, gs://, az://, https:// or http://")),
    };
    if authority.contains('@') {
        return Err(Error::invalid("a URL may hold no user or password; credentials come from the store's variables"));
    }
    if service != Service::Web {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._$".contains(letter);
        return match authority.chars().all(is_plain) && authority.contains(char::is_alphanumeric) {
            true => Ok(Bucket { service, name: authority.to_owned() }),
            false => Err(Error::invalid("the URL does not start with the name of a bucket or container")),
        };
    }
    if [authority, key].iter().any(|part| part.contains(['?', '#'])) {
        return Err(Error::unsupported("a URL may have no query or fragment, since plans and logs would show it"));
    }
    match url::Url::parse(&format!("{scheme}://{authority}")) {
        Ok(url) if url.path() == "/" => Ok(Bucket { service, name: url.origin().ascii_serialization() }),
        _ => Err(Error::invalid("the URL does not start with a host")),
    }
}

/// Some servers take a backslash for a slash, or ignore what follows a semicolon.
fn may_lead_up(key: &Path) -> bool {
    key.as_ref().split(['/', '\\', ';']).any(|name| name == "..")
}

impl ObjectUrl {
    /// A web server's path has percent escapes. A bucket's key is taken as it is written, as the stores' own tools do.
    pub fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let (scheme, rest) = text.split_once("://").unwrap_or_default();
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let bucket = bucket(scheme, authority, path)?;
            let key = if bucket.service == Service::Web { Path::from_url_path(path) } else { Path::parse(path) };
            match key {
                Ok(key) if !may_lead_up(&key) => Ok(Self { bucket, key }),
                _ => Err(Error::invalid("a name in a URL may not be empty, `.` or `..`, or hold a control character")),
            }
        };
        parse().map_err(|error| error.in_file(&shown(text)))
    }

    pub fn lies_below(&self, folder: &Self) -> bool {
        self.bucket == folder.bucket && self.key.prefix_matches(&folder.key)
    }
}
