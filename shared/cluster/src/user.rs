//! Who is calling, and what they may read.

use std::sync::Arc;

use pagescan_error::{Error, ErrorKind, Result, choices};

use crate::stores::is_url;

/// The default may read nothing.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct User {
    /// Empty where a server does not tell its callers apart.
    pub name: String,
    pub is_admin: bool,
    pub read: Vec<Prefix>,
}

/// A folder with all that lies below it, or one file.
#[derive(Debug, PartialEq, Eq)]
pub struct Prefix(String);

/// A URL's scheme, or none for the data folder, and then the names that lead down. `None` if the path may lead elsewhere.
fn steps(path: &str) -> Option<impl Iterator<Item = &str>> {
    let (scheme, rest) = path.split_once("://").filter(|_| is_url(path)).unwrap_or(("", path));
    let names =
        rest.trim_end_matches('/').split('/').filter(move |name| !(scheme.is_empty() && ["", "."].contains(name)));
    let leads_down = !rest.starts_with('/') && names.clone().all(|name| name != "..");
    leads_down.then(|| [if scheme == "s3a" { "s3" } else { scheme }].into_iter().chain(names))
}

impl Prefix {
    pub fn new(text: String) -> Result<Self> {
        if text.contains(['*', '?', '[', '{']) {
            return Err(Error::invalid(format!("the prefix {text} has a wildcard; it must name one folder or file")));
        }
        if text.is_empty() || steps(&text).is_none() {
            let advice = "give a URL, a path within the data folder and relative to it, or ./ for all of that folder";
            return Err(Error::invalid(format!("the prefix \"{text}\" names no place to read; {advice}")));
        }
        Ok(Self(text))
    }

    /// By whole names. A glob stays below the names that come before its first wildcard.
    fn covers(&self, location: &str) -> bool {
        let both = steps(&self.0).zip(steps(location));
        both.is_some_and(|(mut own, mut other)| own.all(|name| other.next() == Some(name)))
    }
}

impl User {
    pub fn admin(name: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), is_admin: true, read: Vec::new() })
    }

    pub fn may_read(&self, location: &str) -> bool {
        self.is_admin || self.read.iter().any(|prefix| prefix.covers(location))
    }

    /// Those in the data folder.
    pub fn local_prefixes(&self) -> Vec<String> {
        self.read.iter().map(|prefix| prefix.0.clone()).filter(|prefix| !is_url(prefix)).collect()
    }

    /// The refusal is the same whether or not anything is there.
    pub fn check_read(&self, location: &str) -> Result<()> {
        if self.may_read(location) { Ok(()) } else { Err(self.outside("this lies").in_file(location)) }
    }

    /// `what` is a subject and its verb.
    pub fn outside(&self, what: &str) -> Error {
        let given = choices(self.read.iter().map(|prefix| &prefix.0));
        let message = format!("{what} outside what the user {} may read by the server's --access: {given}", self.name);
        Error::new(ErrorKind::Forbidden, message)
    }

    pub fn check_admin(&self, action: &str) -> Result<()> {
        let refusal = || format!("only an administrator may {action}, and the user {} is none", self.name);
        if self.is_admin { Ok(()) } else { Err(Error::new(ErrorKind::Forbidden, refusal())) }
    }

    /// Whether they may see and cancel what `owner` has started.
    pub fn oversees(&self, owner: &Self) -> bool {
        self.is_admin || self.name == owner.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(prefix: &str, location: &str) -> bool {
        Prefix::new(prefix.to_owned()).unwrap().covers(location)
    }

    #[test]
    fn a_prefix_covers_whole_names() {
        for inside in ["a/b", "a/b/", "./a//b/./c.parquet", "a/b/**/*.parquet", "a/b/{c,d}/"] {
            assert!(covers("a/b/", inside) && covers("./a/b", inside) && covers("./", inside), "{inside}");
        }
        for outside in ["a/", "a/bc/", "a/b*/", "a/{b,c}/", "a/b/../c", "/a/b/", "A/b/", "", "**", "s3://a/b/"] {
            assert!(!covers("a/b/", outside), "{outside}");
        }
        assert!(!covers("./", "s3://a/") && !covers("./", "../a") && !covers("./", "/a"));
    }

    #[test]
    fn a_url_is_no_path() {
        assert!(covers("s3://lake/public/", "s3a://lake/public/a") && covers("s3://lake", "s3://lake/"));
        for outside in
            ["s3://lake/publicity", "gs://lake/public/", "s3:/lake/public/", "s3/lake/public", "s3://lake/./public"]
        {
            assert!(!covers("s3://lake/public/", outside), "{outside}");
        }
    }
}
