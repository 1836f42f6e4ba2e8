//! Parquet's modular encryption: the key file, and the ciphers that it gives for a file's chunks.
//!
//! ```text
//! stored footer + keys ──▶ a plain footer, for everyone, and each chunk's cipher, which stays in this process
//! ```
//!
//! Whoever reads a part of a chunk asks its file for that cipher, and decrypts in memory. So the storage below holds
//! only ciphertext, and the decoders above see only plain pages.

mod aes;
mod chunk;
mod footer;
mod key_file;
mod key_tools;
mod keys;

pub use chunk::{ChunkCipher, Module, stored_length};
pub use footer::{FileCiphers, Unlocker};
pub use key_file::KeyFile;
