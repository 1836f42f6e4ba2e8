//! What a footer says about its file's encryption, and the footer that a plain file would have in its place. Keys and
//! ciphers are the worker's.

use pagescan_error::{Error, Result};

use super::raw::RawStruct;
use crate::ids::{ChunkId, LeafId, RowGroupId};
use crate::thrift::{Fault, Parsed, Reader, Wire};

// The fields of `FileMetaData`, `RowGroup` and `ColumnChunk` in `parquet.thrift`.
const ROW_GROUPS: i64 = 4;
const ALGORITHM: i64 = 8;
const SIGNING_KEY: i64 = 9;
const CHUNKS: i64 = 1;
const ORDINAL: i64 = 7;
const METADATA: i64 = 3;
const PAGE_INDEX: [i64; 4] = [4, 5, 6, 7];
const CRYPTO_METADATA: i64 = 8;
const ENCRYPTED_METADATA: i64 = 9;

/// A `ColumnMetaData` whose required numbers are 0 and whose lists are empty. Nothing can be pruned by it.
const NO_METADATA: &[u8] = &[0x15, 0, 0x19, 0x05, 0x19, 0x08, 0x15, 0, 0x16, 0, 0x16, 0, 0x16, 0, 0x26, 0, 0];

/// How a file is encrypted. AAD is the data that is authenticated along with each encrypted part.
pub struct Scheme<'a> {
    /// Whether it is AES_GCM_CTR_V1, in which the bodies of pages are not authenticated.
    pub uses_ctr: bool,
    /// `None` if the reader must supply it.
    pub aad_prefix: Option<&'a [u8]>,
    pub file_id: Option<&'a [u8]>,
    /// Empty if the file does not say which key its footer has.
    pub key_metadata: &'a [u8],
}

impl<'a> Scheme<'a> {
    /// Parses what precedes an encrypted footer, and returns that footer too.
    pub fn before_footer(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let mut reader = Reader::new(bytes);
        let scheme = RawStruct::read(&mut reader).and_then(|outer| Self::within(&outer, 1, 2));
        Ok((scheme.map_err(unparsable)?.ok_or_else(unknown_algorithm)?, reader.rest()))
    }

    /// Of a plaintext footer.
    pub fn in_footer(footer: &'a [u8]) -> Result<Self> {
        let file = RawStruct::read(&mut Reader::new(footer));
        let scheme = file.and_then(|file| Self::within(&file, ALGORITHM, SIGNING_KEY));
        scheme.map_err(unparsable)?.ok_or_else(unknown_algorithm)
    }

    fn within(outer: &RawStruct<'a>, algorithm: i64, key: i64) -> Parsed<Option<Self>> {
        let choice = outer.inner(algorithm)?.ok_or(Fault::Malformed("no algorithm"))?;
        let (uses_ctr, own) = match (choice.inner(1)?, choice.inner(2)?) {
            (Some(gcm), _) => (false, gcm),
            (None, Some(ctr)) => (true, ctr),
            (None, None) => return Ok(None),
        };
        let is_supplied = own.get(3, Wire::Bool(true)).is_some();
        Ok(Some(Self {
            uses_ctr,
            aad_prefix: own.binary(1)?.or((!is_supplied).then_some(&[])),
            file_id: own.binary(2)?,
            key_metadata: outer.binary(key)?.unwrap_or_default(),
        }))
    }
}

fn unparsable(fault: Fault) -> Error {
    fault.in_structure("encrypted file's footer")
}

fn unknown_algorithm() -> Error {
    Error::unsupported("the file is encrypted with an algorithm other than AES_GCM_V1 and AES_GCM_CTR_V1")
}

pub struct EncryptedChunk<'a> {
    pub id: ChunkId,
    /// The row group's number in the AAD.
    pub ordinal: u32,
    /// `None` if it has the footer's key.
    pub key: Option<ColumnKey<'a>>,
    /// Its encrypted `ColumnMetaData`, unless the footer's own encryption covers that.
    pub metadata: Option<&'a [u8]>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ColumnKey<'a> {
    /// The leaf's dotted path.
    pub column: String,
    /// Empty if the file does not say which key that is.
    pub metadata: &'a [u8],
}

/// What is to stand for an encrypted chunk's `ColumnMetaData`.
pub enum ChunkMetadata {
    AsItIs,
    Decrypted(Vec<u8>),
    /// The chunk cannot be decrypted, so the footer is to claim nothing about it.
    Unknown,
}

/// The footer without a trace of encryption. It must have passed [`super::outline::check`], and the result must too.
pub fn rewrite<'a>(footer: &'a [u8], mut open: impl FnMut(EncryptedChunk<'a>) -> ChunkMetadata) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(footer.len());
    let mut file = RawStruct::read(&mut Reader::new(footer)).map_err(unparsable)?;
    file.remove(&[ALGORITHM, SIGNING_KEY]);
    let written = file.write_with_list(ROW_GROUPS, &mut out, |position, group, out| {
        let ordinal = group.get(ORDINAL, Wire::Int).map_or(Ok(position), |mut stated| stated.count())?;
        group.write_with_list(CHUNKS, out, |leaf, chunk, out| {
            let id = ChunkId { row_group: RowGroupId(position), leaf: LeafId(leaf) };
            let opened = encrypted(&chunk, id, ordinal)?.map_or(ChunkMetadata::AsItIs, &mut open);
            write_chunk(chunk, &opened, out)
        })
    });
    written.map(|()| out).map_err(unparsable)
}

fn encrypted<'a>(chunk: &RawStruct<'a>, id: ChunkId, ordinal: u32) -> Parsed<Option<EncryptedChunk<'a>>> {
    let Some(choice) = chunk.inner(CRYPTO_METADATA)? else { return Ok(None) };
    let column_key = |own: RawStruct<'a>| {
        let names = own.get(1, Wire::List).map_or(Ok(Vec::new()), |mut names| names.list(Reader::binary))?;
        let column = String::from_utf8_lossy(&names.join(&b'.')).into_owned();
        Ok(ColumnKey { column, metadata: own.binary(2)?.unwrap_or_default() })
    };
    let key = choice.inner(2)?.map(column_key).transpose()?;
    Ok(Some(EncryptedChunk { id, ordinal, key, metadata: chunk.binary(ENCRYPTED_METADATA)? }))
}

fn write_chunk<'a>(mut chunk: RawStruct<'a>, metadata: &'a ChunkMetadata, out: &mut Vec<u8>) -> Parsed<()> {
    chunk.remove(&[CRYPTO_METADATA, ENCRYPTED_METADATA]);
    match metadata {
        ChunkMetadata::AsItIs => {}
        ChunkMetadata::Decrypted(bytes) => {
            let mut reader = Reader::new(bytes);
            reader.skip(Wire::Struct)?;
            chunk.set_struct(METADATA, &bytes[..bytes.len() - reader.remaining()]);
        }
        ChunkMetadata::Unknown => {
            chunk.remove(&PAGE_INDEX);
            chunk.set_struct(METADATA, NO_METADATA);
        }
    }
    chunk.write(out);
    Ok(())
}
