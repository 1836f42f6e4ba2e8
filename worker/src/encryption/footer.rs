//! Unlocks a footer: decrypts it or checks its signature, and finds the cipher of each chunk.
//!
//! A chunk without its key stays locked. The plain footer claims nothing about it, so only reading it fails.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use pagescan_format::footer::encrypted::{self, ChunkMetadata, ColumnKey, EncryptedChunk, Scheme};
use pagescan_format::footer::outline;
use pagescan_format::ids::ChunkId;

use super::aes::{Key, SIGNATURE_BYTES};
use super::chunk::{ChunkCipher, Module, content};
use super::key_file::KeyFile;
use super::keys::{Candidates, Found, KeyFinder};
use crate::{Error, Result};

/// The type of the footer's module.
const FOOTER: u8 = 0;
/// About what a chunk's entry takes, with its share of a key or its error.
const CHUNK_BYTES: usize = 384;

/// For each encrypted chunk of a file, its cipher or why it is locked.
#[derive(Debug, Default)]
pub struct FileCiphers(HashMap<ChunkId, Result<ChunkCipher>>);

impl FileCiphers {
    /// `None` for a chunk in the clear.
    pub fn of(&self, chunk: ChunkId) -> Result<Option<&ChunkCipher>> {
        self.0.get(&chunk).map(|cipher| cipher.as_ref().map_err(Error::clone)).transpose()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.len() * CHUNK_BYTES
    }
}

/// What the chunks of a file have in common, once its footer is known to be authentic.
struct Authentic {
    footer_key: Candidates,
    file_aad: Arc<[u8]>,
    uses_ctr: bool,
}

/// Unlocks one file. It gives a footer that a plain file might have, and the ciphers.
pub struct Unlocker<'a> {
    keys: &'a KeyFile,
    path: &'a str,
    finder: KeyFinder<'a>,
}

impl<'a> Unlocker<'a> {
    /// `read_material` reads the file of key material beside the data file, if that turns out to be needed.
    pub fn new(keys: &'a KeyFile, path: &'a str, read_material: &'a dyn Fn() -> Result<Bytes>) -> Self {
        Self { keys, path, finder: KeyFinder::new(keys, read_material) }
    }

    pub fn encrypted_footer(&self, stored: &[u8]) -> Result<(Bytes, FileCiphers)> {
        let (scheme, module) = Scheme::before_footer(stored)?;
        let sealed = content(module).ok_or_else(|| Error::damaged("the encrypted footer is cut short"))?;
        let (file_aad, found) = (self.file_aad(&scheme)?, self.finder.find(scheme.key_metadata, None)??);
        let (footer, file) = authenticate(&scheme, file_aad, found, |key, aad| key.open(aad, sealed))?;
        outline::check(&footer)?;
        self.rewrite(&footer, Ok(file))
    }

    /// Without the footer's key the signature cannot be checked, and so only the plain columns can be read. The footer
    /// must have passed [`outline::check`].
    pub fn signed_footer(&self, stored: &[u8]) -> Result<(Bytes, FileCiphers)> {
        let scheme = Scheme::in_footer(stored)?;
        let unsigned = || Error::damaged("the encrypted file's footer has no signature");
        let (footer, signature) = stored.split_last_chunk::<SIGNATURE_BYTES>().ok_or_else(unsigned)?;
        let file = match (self.file_aad(&scheme), self.finder.find(scheme.key_metadata, None)?) {
            (Ok(file_aad), Ok(found)) => {
                let is_signed = |key: &Key, aad: &[u8]| key.has_signed(aad, footer, signature).then_some(());
                Ok(authenticate(&scheme, file_aad, found, is_signed)?.1)
            }
            (Err(lack), _) => Err(lack),
            (_, Err(lack)) => Err(lack.noting("that key signs the footer")),
        };
        self.rewrite(footer, file)
    }

    /// What every module's AAD starts with.
    fn file_aad(&self, scheme: &Scheme<'_>) -> Result<Arc<[u8]>> {
        let file_id = scheme.file_id.ok_or_else(|| {
            Error::unsupported(
                "it is encrypted without the AAD that the format prescribes, as DuckDB does; write it with another \
                 program",
            )
        })?;
        // The algorithm's name is not authenticated, so anyone could make a file's pages go unchecked by changing it.
        if scheme.uses_ctr && !self.keys.allows_ctr {
            return Err(Error::unsupported(
                "it is encrypted with AES_GCM_CTR_V1, which cannot show whether a page was altered; to read it all the \
                 same, put `allow_ctr = true` in --key-file",
            ));
        }
        let prefix = scheme.aad_prefix.or_else(|| self.keys.aad_prefix(self.path)).ok_or_else(|| {
            let advice = "give that under [aad_prefixes] in --key-file";
            Error::invalid(format!("it is encrypted with an AAD prefix that it does not store; {advice}"))
        })?;
        Ok([prefix, file_id].concat().into())
    }

    /// `file` may be the reason why all encrypted chunks are locked.
    fn rewrite(&self, footer: &[u8], file: Result<Authentic>) -> Result<(Bytes, FileCiphers)> {
        let (mut ciphers, mut failure) = (FileCiphers::default(), None);
        // Row groups nearly always share their keys, and unwrapping one takes time.
        let mut known = HashMap::<ColumnKey<'_>, Found>::new();
        let plain = encrypted::rewrite(footer, |chunk| {
            let mut find = |key: &ColumnKey<'_>| {
                let found = failure.clone().map_or_else(|| self.finder.find(key.metadata, Some(&key.column)), Err);
                found.inspect_err(|error: &Error| failure = Some(error.clone()))?
            };
            let found = chunk.key.as_ref().map(|key| &*known.entry(key.clone()).or_insert_with(|| find(key)));
            let opened = match (&file, found) {
                // A column's own key is the first thing to ask for.
                (_, Some(Err(lack))) | (Err(lack), _) => Err(lack.clone()),
                (Ok(file), Some(Ok(found))) => open_chunk(file, found, &chunk),
                (Ok(file), None) => open_chunk(file, &file.footer_key, &chunk),
            };
            let (cipher, metadata) = match opened {
                Ok((cipher, metadata)) => (Ok(cipher), metadata),
                Err(lack) => (Err(lack), ChunkMetadata::Unknown),
            };
            ciphers.0.insert(chunk.id, cipher);
            metadata
        })?;
        failure.map_or(Ok(()), Err)?;
        outline::check(&plain)?;
        Ok((plain.into(), ciphers))
    }
}

/// Finds the key with which `attempt` succeeds. It gets the footer's AAD.
fn authenticate<T>(
    scheme: &Scheme<'_>,
    file_aad: Arc<[u8]>,
    Candidates { keys, name }: Candidates,
    attempt: impl Fn(&Key, &[u8]) -> Option<T>,
) -> Result<(T, Authentic)> {
    let aad = [&file_aad[..], &[FOOTER]].concat();
    let Some((outcome, key)) = keys.into_iter().find_map(|key| Some((attempt(&key, &aad)?, key))) else {
        let suspects = if scheme.aad_prefix.is_some() { "the key" } else { "the key or the AAD prefix" };
        return Err(Error::invalid(format!(
            "it is encrypted, and its footer fails authentication with {name} in --key-file: {suspects} is wrong, or \
             the file was altered"
        )));
    };
    Ok((outcome, Authentic { footer_key: Candidates { keys: vec![key], name }, file_aad, uses_ctr: scheme.uses_ctr }))
}

/// The footer is authentic, so a key that does not decrypt the chunk's metadata is wrong.
fn open_chunk(
    file: &Authentic,
    found: &Candidates,
    chunk: &EncryptedChunk<'_>,
) -> Result<(ChunkCipher, ChunkMetadata)> {
    let attempt = |key: &Key| {
        let (file_aad, ordinals) = (file.file_aad.clone(), [chunk.ordinal, chunk.id.leaf.0]);
        let cipher = ChunkCipher { key: key.clone(), file_aad, ordinals, uses_ctr: file.uses_ctr };
        let metadata = match chunk.metadata {
            Some(stored) => ChunkMetadata::Decrypted(cipher.open(Module::Metadata, stored).ok()?.into()),
            None => ChunkMetadata::AsItIs,
        };
        Some((cipher, metadata))
    };
    let wrong = || Error::invalid(format!("it is encrypted, and {} in --key-file is wrong", found.name));
    found.keys.iter().find_map(attempt).ok_or_else(wrong)
}
