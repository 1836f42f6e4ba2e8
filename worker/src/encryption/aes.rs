//! AES keys, and the two modes in which Parquet uses them.

use std::ops::Range;
use std::sync::Arc;

use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

const BLOCK_BYTES: usize = 16;
/// A nonce and a tag.
pub const SIGNATURE_BYTES: usize = NONCE_LEN + BLOCK_BYTES;

/// Its bytes cannot be had again, and `Debug` shows only the algorithm.
#[derive(Debug, Clone)]
pub struct Key(Arc<LessSafeKey>);

#[derive(Debug, thiserror::Error)]
#[error("has {0} bits, and pagescan takes keys of 128 or 256 bits")]
pub struct BadLength(usize);

impl Key {
    pub fn new(bytes: &[u8]) -> Result<Self, BadLength> {
        let algorithm = if bytes.len() == AES_128_GCM.key_len() { &AES_128_GCM } else { &AES_256_GCM };
        let key = UnboundKey::new(algorithm, bytes).map_err(|_| BadLength(8 * bytes.len()))?;
        Ok(Self(Arc::new(LessSafeKey::new(key))))
    }

    /// Decrypts a nonce, a ciphertext and a tag in place. Says where the plaintext is, if they are authentic.
    pub fn open_in_place(&self, aad: &[u8], sealed: &mut [u8]) -> Option<Range<usize>> {
        let (nonce, rest) = sealed.split_first_chunk_mut()?;
        let plain = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(aad), rest).ok()?;
        Some(NONCE_LEN..NONCE_LEN + plain.len())
    }

    pub fn open(&self, aad: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = sealed.to_vec();
        let plain = self.open_in_place(aad, &mut bytes)?;
        bytes.truncate(plain.end);
        bytes.drain(..plain.start);
        Some(bytes)
    }

    /// Whether `signature` is the nonce and the tag with which `text` would be encrypted.
    pub fn has_signed(&self, aad: &[u8], text: &[u8], signature: &[u8; SIGNATURE_BYTES]) -> bool {
        let (nonce, tag) = signature.split_at(NONCE_LEN);
        let mut sealed = [nonce, text, tag].concat();
        // Opening compares the tags in constant time.
        self.seal(nonce, &mut sealed[NONCE_LEN..][..text.len()]).is_some()
            && self.open_in_place(aad, &mut sealed).is_some()
    }

    /// Decrypts a nonce and a ciphertext in counter mode, which `ring` offers only within GCM. Parquet counts from 1.
    /// GCM encrypts with the blocks from 2 on, and block 1 is its tag for an empty text.
    pub fn open_ctr_in_place(&self, sealed: &mut [u8]) -> Option<Range<usize>> {
        let (nonce, text) = sealed.split_at_mut_checked(NONCE_LEN)?;
        let (first, rest) = text.split_at_mut(text.len().min(BLOCK_BYTES));
        first.iter_mut().zip(self.seal(nonce, &mut [])?).for_each(|(byte, mask)| *byte ^= mask);
        self.seal(nonce, rest)?;
        Some(NONCE_LEN..sealed.len())
    }

    /// Encrypts without AAD, and returns the tag. The nonce is a file's, so the tag must never leave this process.
    fn seal(&self, nonce: &[u8], text: &mut [u8]) -> Option<[u8; BLOCK_BYTES]> {
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        self.0.seal_in_place_separate_tag(nonce, Aad::empty(), text).ok()?.as_ref().try_into().ok()
    }
}
