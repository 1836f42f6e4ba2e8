//! From what a file says about one of its keys to the keys of the key file that may be it.

use std::cell::OnceCell;
use std::collections::HashMap;

use bytes::Bytes;

use super::aes::Key;
use super::key_file::KeyFile;
use super::key_tools::{KeyMetadata, Material, Stored};
use crate::{Error, Result};

/// Enough of an id for a message. The names of keys in a cloud are shorter.
const SHOWN_CHARACTERS: usize = 256;

/// One or more keys, of which decrypting will tell the right one.
#[derive(Clone)]
pub struct Candidates {
    pub keys: Vec<Key>,
    /// How a message names them.
    pub name: String,
}

/// The keys, or why there are none. That stops only what needs them.
pub type Found = Result<Candidates>;

/// Finds the keys of one file.
pub struct KeyFinder<'a> {
    keys: &'a KeyFile,
    /// Reads the file of key material beside the data file.
    read_material: &'a dyn Fn() -> Result<Bytes>,
    material: OnceCell<HashMap<String, String>>,
}

impl<'a> KeyFinder<'a> {
    pub fn new(keys: &'a KeyFile, read_material: &'a dyn Fn() -> Result<Bytes>) -> Self {
        Self { keys, read_material, material: OnceCell::new() }
    }

    /// For a column, or else the footer. The outer error is a failure to read key material, which may pass.
    pub fn find(&self, metadata: &[u8], column: Option<&str>) -> Result<Found> {
        if metadata.is_empty() {
            return Ok(match column {
                None => listed(Some(&self.keys.footer), "the key under `footer`".to_owned()),
                Some(column) => {
                    listed(self.keys.columns.get(column), format!("the key {} under [columns]", shown(column)))
                }
            });
        }
        Ok(match serde_json::from_slice(metadata) {
            Ok(KeyMetadata::First(Stored::Within(material))) => self.unwrapped(&material),
            Ok(KeyMetadata::First(Stored::Beside { .. })) if self.keys.ids.is_empty() => {
                listed(None, "a master key under [ids]".to_owned())
            }
            Ok(KeyMetadata::First(Stored::Beside { name })) => self.unwrapped(&self.material_named(&name)?),
            Err(_) => {
                let id = as_text(metadata);
                listed(self.keys.ids.get(&id), format!("the key {} under [ids]", shown(&id)))
            }
        })
    }

    fn unwrapped(&self, material: &Material) -> Found {
        let id = &material.master_id;
        let Candidates { keys, name } =
            listed(self.keys.ids.get(id), format!("the master key {} under [ids]", shown(id)))?;
        match keys.iter().find_map(|master| material.data_key(master).transpose()) {
            Some(Ok(key)) => Ok(Candidates { keys: vec![key], name }),
            Some(Err(why)) => Err(Error::unsupported(format!("it is encrypted with a key that {why}"))),
            None => Err(Error::invalid(format!(
                "it is encrypted, and {name} in --key-file does not unwrap its key: the master key is wrong, or the \
                 writer's KMS does not wrap by AES-GCM with the key's id as AAD"
            ))),
        }
    }

    fn material_named(&self, name: &str) -> Result<Material> {
        let unfit = || Error::damaged(format!("the file of key material beside it has no usable key {}", shown(name)));
        if self.material.get().is_none() {
            _ = self.material.set(serde_json::from_slice(&(self.read_material)()?).map_err(|_| unfit())?);
        }
        self.material.get().and_then(|all| serde_json::from_str(all.get(name)?).ok()).ok_or_else(unfit)
    }
}

fn listed(keys: Option<&Vec<Key>>, name: String) -> Found {
    match keys.filter(|keys| !keys.is_empty()) {
        Some(keys) => Ok(Candidates { keys: keys.clone(), name }),
        None => Err(Error::invalid(format!("it is encrypted, and needs {name} in --key-file"))),
    }
}

/// An id that is not printable text goes by its hex digits.
fn as_text(id: &[u8]) -> String {
    match str::from_utf8(id) {
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => id.iter().fold("0x".to_owned(), |digits, byte| digits + &format!("{byte:02x}")),
    }
}

fn shown(name: &str) -> String {
    format!("{:?}", String::from_iter(name.chars().take(SHOWN_CHARACTERS)))
}
