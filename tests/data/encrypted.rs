//! Keys, and the ways in which the `parquet` crate encrypts with them.

use parquet::encryption::encrypt::{EncryptionPropertiesBuilder, FileEncryptionProperties};
use parquet::file::properties::WriterPropertiesBuilder;

pub const FOOTER_KEY: [u8; 16] = [0xf1; 16];
pub const SHORT_KEY: [u8; 16] = [0xa2; 16];
pub const LONG_KEY: [u8; 32] = [0xb3; 32];

/// As a key file has it.
pub fn quoted(key: &[u8]) -> String {
    format!("'{}'", String::from_iter(key.iter().map(|byte| format!("{byte:02x}"))))
}

/// A key file with these ids.
pub fn by_id(keys: &[(&str, &[u8])]) -> String {
    keys.iter().fold("[ids]\n".to_owned(), |text, (id, key)| text + &format!("'{id}' = {}\n", quoted(key)))
}

pub fn all_keys() -> String {
    by_id(&[("kf", &FOOTER_KEY), ("short", &SHORT_KEY), ("long", &LONG_KEY)])
}

/// The footer and every column have the key `kf`.
pub fn uniform() -> EncryptionPropertiesBuilder {
    FileEncryptionProperties::builder(FOOTER_KEY.into()).with_footer_key_metadata("kf".into())
}

/// These leaves have the keys `short` and `long`, and the others are in the clear.
pub fn by_column(short: &str, long: &str) -> EncryptionPropertiesBuilder {
    let first = uniform().with_column_key_and_metadata(short, SHORT_KEY.into(), "short".into());
    first.with_column_key_and_metadata(long, LONG_KEY.into(), "long".into())
}

pub fn encrypting(layout: WriterPropertiesBuilder, how: EncryptionPropertiesBuilder) -> WriterPropertiesBuilder {
    layout.with_file_encryption_properties(how.build().unwrap())
}
