//! The key material that Spark, parquet-java and pyarrow's `CryptoFactory` write. Each file has data keys of its own,
//! which it stores wrapped by a master key:
//!
//! ```text
//! master key ──unwraps──▶ key-encryption key (only with double wrapping) ──unwraps──▶ data key
//! ```

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::aes::{BadLength, Key};

#[derive(Deserialize)]
#[serde(tag = "keyMaterialType")]
pub enum KeyMetadata {
    #[serde(rename = "PKMT1")]
    First(Stored),
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Stored {
    Within(Material),
    /// Under this name in a file of key material, beside the data file.
    Beside {
        #[serde(rename = "keyReference")]
        name: String,
    },
}

#[derive(Deserialize)]
pub struct Material {
    #[serde(rename = "masterKeyID")]
    pub master_id: String,
    #[serde(rename = "wrappedDEK")]
    data_key: String,
    #[serde(rename = "keyEncryptionKeyID")]
    middle_id: Option<String>,
    #[serde(rename = "wrappedKEK")]
    middle_key: Option<String>,
}

/// How `LocalWrapKmsClient` stores what a master key wraps. Other clients store the inner text alone.
#[derive(Deserialize)]
struct LocalWrap {
    #[serde(rename = "encryptedKey")]
    wrapped: String,
}

impl Material {
    /// `None` if this master key did not wrap it, or did so otherwise than by AES-GCM with its id as AAD.
    pub fn data_key(&self, master: &Key) -> Result<Option<Key>, BadLength> {
        let outer = self.middle_key.as_ref().unwrap_or(&self.data_key);
        let local = serde_json::from_str::<LocalWrap>(outer).ok();
        let key = unwrapped(local.as_ref().map_or(outer, |local| &local.wrapped), master, self.master_id.as_bytes())?;
        if self.middle_key.is_none() {
            return Ok(key);
        }
        let id = self.middle_id.as_ref().and_then(|id| BASE64_STANDARD.decode(id).ok());
        key.zip(id).map_or(Ok(None), |(middle, id)| unwrapped(&self.data_key, &middle, &id))
    }
}

fn unwrapped(wrapped: &str, by: &Key, aad: &[u8]) -> Result<Option<Key>, BadLength> {
    let bytes = BASE64_STANDARD.decode(wrapped).ok().and_then(|sealed| by.open(aad, &sealed));
    bytes.as_deref().map(Key::new).transpose()
}
