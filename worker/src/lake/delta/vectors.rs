//! Where a file's deletion vector is: in the log itself, or in a file of vectors.

use roaring::RoaringTreemap;
use serde::Deserialize;
use uuid::Uuid;

use crate::lake::{bitmap, paths, read};
use crate::storage::Storage;
use crate::{Error, Result, Stats};

const Z85: &[u8; 85] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
/// The length of a UUID in Z85.
const UUID_LETTERS: usize = 20;
/// A file of vectors starts with one byte for its version.
const FIRST_OFFSET: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<u32>,
    size_in_bytes: u32,
    cardinality: u64,
}

impl Descriptor {
    pub fn id(&self) -> String {
        format!("{}{}@{:?}", self.storage_type, self.path_or_inline_dv, self.offset)
    }

    pub fn read(&self, storage: &dyn Storage, table: &str, stats: &mut Stats) -> Result<RoaringTreemap> {
        let text = &self.path_or_inline_dv;
        let malformed = || Error::damaged("the log's entry for this file's deletion vector is not valid Z85");
        let path = match self.storage_type.as_str() {
            "i" => return bitmap::bare(&from_z85(text).ok_or_else(malformed)?, self.cardinality),
            "u" => paths::resolve(table, &path_of_uuid(text).ok_or_else(malformed)?)?,
            "p" => paths::resolve_uri(table, text)?,
            other => {
                return Err(Error::unsupported(format!("pagescan lacks deletion vectors of storage type {other}")));
            }
        };
        let (offset, length) =
            (self.offset.unwrap_or(FIRST_OFFSET), i64::from(self.size_in_bytes) + bitmap::FRAME_BYTES);
        let bytes = read::range(storage, &path, offset.into(), length, stats)?;
        bitmap::framed(&bytes, self.cardinality).map_err(|error| error.in_file(&path))
    }
}

/// Whatever comes before the UUID is a folder.
fn path_of_uuid(text: &str) -> Option<String> {
    let (folder, id) = text.split_at_checked(text.len().checked_sub(UUID_LETTERS)?)?;
    let name = format!("deletion_vector_{}.bin", Uuid::from_slice(&from_z85(id)?).ok()?);
    Some(if folder.is_empty() { name } else { format!("{folder}/{name}") })
}

/// Five letters are the digits of four bytes. A shorter last word may start with a `#` for each byte that it lacks.
fn from_z85(text: &str) -> Option<Vec<u8>> {
    let (words, []) = text.as_bytes().as_chunks::<5>() else { return None };
    let append = |number: u32, letter: &u8| {
        number.checked_mul(85)?.checked_add(Z85.iter().position(|own| own == letter)? as u32)
    };
    let mut bytes = Vec::new();
    for word in words {
        let lacking = word.iter().take_while(|letter| **letter == b'#').count();
        bytes.extend_from_slice(word[lacking..].iter().try_fold(0, append)?.to_be_bytes().get(lacking..)?);
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn z85_may_end_in_a_short_word() {
        assert_eq!(from_z85("HelloWorld").unwrap(), [0x86, 0x4f, 0xd2, 0x6f, 0xb5, 0x59, 0xf7, 0x5b]);
        assert_eq!(from_z85("00001##031").unwrap(), [0, 0, 0, 1, 1, 0]);
        assert_eq!(["Hell", "Hell~", "$$$$$"].map(from_z85), [None, None, None]);
    }
}
