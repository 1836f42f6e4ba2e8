//! Which URLs a worker may read, and which it may write.

use object_store::path::Path;
use pagescan_cluster::stores::is_url;

use super::url::ObjectUrl;
use crate::storage::not_writable;
use crate::{Error, Result, Settings};

#[derive(Debug, Clone)]
pub enum Allowed {
    /// For a program that runs as its user.
    Any,
    /// With the error for any other URL.
    Below(Vec<ObjectUrl>, Error),
}

impl Allowed {
    pub fn to_read(settings: &Settings) -> Result<Self> {
        let refusal = Error::invalid("this lies below no URL that the server was given by --store");
        Self::below(settings.stores.iter(), refusal, settings).map_err(|error| error.noting("check --store"))
    }

    pub fn to_write(settings: &Settings) -> Result<Self> {
        let urls = settings.writable.iter().filter(|prefix| is_url(prefix));
        Self::below(urls, not_writable(), settings).map_err(|error| error.noting("check --writable"))
    }

    fn below<'a>(urls: impl Iterator<Item = &'a String>, refusal: Error, settings: &Settings) -> Result<Self> {
        if settings.reads_any_store {
            return Ok(Self::Any);
        }
        Ok(Self::Below(urls.map(|text| ObjectUrl::parse(text)).collect::<Result<_>>()?, refusal))
    }

    /// The URL, and the highest folder above it that is allowed.
    pub fn check(&self, text: &str) -> Result<(ObjectUrl, Path)> {
        let url = ObjectUrl::parse(text)?;
        let Self::Below(roots, refusal) = self else { return Ok((url, Path::default())) };
        match roots.iter().filter(|root| url.lies_below(root)).map(|root| &root.key).min() {
            Some(top) => Ok((url, top.clone())),
            None => Err(refusal.clone().in_file(text)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str) -> Result<String, String> {
        let stores = ["s3://lake/public/", "s3://lake/public/deep", "gs://all"].map(String::from).into();
        let allowed = Allowed::to_read(&Settings { stores, ..Settings::default() }).unwrap();
        allowed.check(text).map(|(url, top)| format!("{top} {}", url.key)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_url_is_allowed_by_whole_names() {
        assert_eq!(check("s3://lake/public").unwrap(), "public public");
        assert_eq!(check("s3a://lake/public/deep/a").unwrap(), "public public/deep/a");
        assert_eq!(check("s3://lake/public/%2e%2e/a").unwrap(), "public public/%2e%2e/a");
        assert_eq!(check("gs://all/a/").unwrap(), " a");
        for outside in ["s3://lake/publicity/", "s3://lake/public*", "s3://lake/", "s3://lake2/public/", "az://all/a"] {
            assert!(check(outside).unwrap_err().contains("--store"), "{outside}");
        }
    }

    #[test]
    fn no_name_leads_to_another_folder() {
        let urls = ["s3://lake/public/../a", "s3://lake/public//a", r"s3://lake/public/..\a", "s3://lake//public/"];
        for url in urls.into_iter().chain(["https://host/a/%2e%2e/b", "https://host/a/..%2Fb", "https://host/a/..;/b"])
        {
            assert!(check(url).unwrap_err().contains("`..`"), "{url}");
        }
        assert!(check("s3://../lake/public/").unwrap_err().contains("name of a bucket"));
    }

    #[test]
    fn a_refusal_shows_no_secret() {
        for url in
            ["s3://me:hush@lake/public/", "s3://me:hush/x@lake/", "https://me:hush@host/a", "https://host/a?hush"]
        {
            assert!(!check(url).unwrap_err().contains("hush"), "{url}");
        }
    }
}
