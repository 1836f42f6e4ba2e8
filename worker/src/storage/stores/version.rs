//! One version of an object.

use object_store::ObjectMeta;
use twox_hash::XxHash64;

use super::url::Bucket;
use crate::storage::FileStat;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct Version {
    pub size: u64,
    /// Without its quotes, which some listings leave out.
    tag: String,
    /// In whole seconds, which is all that a response's header has.
    modified: i64,
}

impl Version {
    pub fn of(object: &ObjectMeta) -> Result<Self> {
        let tag = object.e_tag.as_deref().filter(|tag| !tag.starts_with("W/")).unwrap_or_default().trim_matches('"');
        if tag.is_empty() || !tag.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::unsupported(
                "the store gives no strong ETag, so two versions of this could be mixed; copy it to a local folder",
            ));
        }
        Ok(Self { size: object.size, tag: tag.to_owned(), modified: object.last_modified.timestamp() })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.size, &self.tag) == (other.size, &other.tag)
    }

    pub fn if_match(&self) -> String {
        format!("\"{}\"", self.tag)
    }

    /// No other version of any object has this name.
    pub fn name(&self, bucket: &Bucket, key: &str) -> String {
        format!("{:?}\n{}\n{key}\n{}\n{}", bucket.service, bucket.name, self.tag, self.size)
    }

    /// The same on every worker. An ETag changes with the content however soon that does, so it is as good a proof for
    /// a sidecar as an inode with a precise time of change.
    pub fn stat(&self, bucket: &Bucket, key: &str) -> FileStat {
        let stamp = XxHash64::oneshot(0, self.name(bucket, key).as_bytes());
        FileStat { size: self.size, stamp, inode: stamp, modified: [self.modified, 0], changed: [0, 1], mode: 0o600 }
    }
}
