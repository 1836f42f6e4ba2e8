//! One version of a Parquet file, with its footer. It is plain data: reading more of the file takes a `Storage`.

use std::cell::RefCell;

use bytes::Bytes;
use pagescan_format::footer::{Footer, outline};
use pagescan_format::ids::{ByteRange, ChunkId, PageId};
use pagescan_format::limits;
use pagescan_format::page::header::PageHeader;
use pagescan_protocol::paths::folder_of;
use pagescan_protocol::work::FileVersion;
use twox_hash::XxHash64;

use crate::encryption::{ChunkCipher, FileCiphers, KeyFile, Unlocker};
use crate::runtime::pool::without_panic;
use crate::storage::{Address, FileStat, OpenFile, Storage, file_changed};
use crate::{Error, ErrorKind, Result, Stats};

pub const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The footer's length and the magic.
const TAIL_BYTES: u64 = 8;
/// parquet-java pads a header to 100 bytes before it encrypts it, which adds 32 more.
const ENCRYPTED_HEADER_EXTRA: u64 = 132;

#[derive(Debug)]
pub struct ParquetFile {
    pub version: FileVersion,
    pub footer: Footer,
    /// As a plain file would store it.
    pub footer_bytes: Bytes,
    pub stat: FileStat,
    footer_offset: u64,
    /// Only an encrypted file has them.
    ciphers: Option<FileCiphers>,
    address: Address,
}

impl ParquetFile {
    pub fn load(
        path: &str,
        address: Address,
        open: &OpenFile,
        (storage, keys): (&dyn Storage, &KeyFile),
        stats: &mut Stats,
    ) -> Result<Self> {
        let (stored, is_encrypted) = read_footer(open, stats)?;
        let stats = RefCell::new(stats);
        let read_material = || read_key_material(storage, path, &mut stats.borrow_mut());
        let unlocker = Unlocker::new(keys, path, &read_material);
        let unlocked = match is_encrypted {
            true => Some(unlocker.encrypted_footer(&stored)?),
            false => outline::check(&stored)?.then(|| unlocker.signed_footer(&stored)).transpose()?,
        };
        // The hash may be stored, and must not depend on a worker's keys. So it is not of anything decrypted.
        let (size, footer_hash) = (open.stat.size, XxHash64::oneshot(0, &stored));
        let footer_offset = size - TAIL_BYTES - stored.len() as u64;
        let (footer_bytes, ciphers) = unlocked.map_or((stored, None), |(plain, ciphers)| (plain, Some(ciphers)));
        let parsed = without_panic(|| Footer::parse(&footer_bytes));
        let footer = parsed.map_err(|why| Error::damaged(format!("the footer cannot be parsed ({why})")))??;
        let version = FileVersion { path: path.into(), size, footer_hash, stamp: open.stat.stamp };
        Ok(Self { version, footer, footer_bytes, stat: open.stat, footer_offset, ciphers, address })
    }

    pub fn memory_bytes(&self) -> usize {
        let ciphers = self.ciphers.as_ref().map_or(0, FileCiphers::memory_bytes);
        self.footer_bytes.len() + self.footer.metadata.memory_size() + ciphers
    }

    /// No page lies at or past this.
    pub fn footer_offset(&self) -> u64 {
        self.footer_offset
    }

    /// Whether its footer or any of its columns is.
    pub fn is_encrypted(&self) -> bool {
        self.ciphers.is_some()
    }

    /// `None` for a chunk in the clear. It is an error if the chunk's key is missing or wrong.
    pub fn cipher(&self, chunk: ChunkId) -> Result<Option<&ChunkCipher>> {
        let Some(ciphers) = &self.ciphers else { return Ok(None) };
        let column = || self.footer.leaf(chunk.leaf).path().string();
        ciphers.of(chunk).map_err(|error| error.in_column(column()).in_file(&self.version.path))
    }

    /// How much to read for a header that would take at most `plain` bytes in a plain file.
    pub fn header_read(&self, plain: u64) -> u64 {
        if self.is_encrypted() { plain + ENCRYPTED_HEADER_EXTRA } else { plain }
    }

    /// Parses the header at the start of `stored`, which is this page's. `None` means that it is longer than they are.
    pub fn parse_header(&self, chunk: ChunkId, page: Option<PageId>, stored: &[u8]) -> Result<Option<PageHeader>> {
        self.cipher(chunk)?.map_or_else(|| PageHeader::parse(stored), |cipher| cipher.header(page, stored))
    }

    /// Opens this very version.
    pub fn open(&self, storage: &dyn Storage) -> Result<OpenFile> {
        match storage.open(&self.address) {
            Ok(open) if open.stat.stamp == self.version.stamp => Ok(open),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.in_file(&self.version.path)),
            _ => Err(file_changed().in_file(&self.version.path)),
        }
    }

    pub fn check_unchanged(&self, storage: &dyn Storage) -> Result<()> {
        match storage.stat(&self.address) {
            Ok(now) if now.stamp == self.version.stamp => Ok(()),
            _ => Err(file_changed().in_file(&self.version.path)),
        }
    }

    /// Adds the file and a chunk's column and row group to an error.
    pub fn locate(&self, error: Error, chunk: ChunkId) -> Error {
        self.footer.locate(error, chunk).in_file(&self.version.path)
    }
}

/// As it is stored, and whether it is encrypted.
fn read_footer(open: &OpenFile, stats: &mut Stats) -> Result<(Bytes, bool)> {
    let size = open.stat.size;
    let tail =
        open.read_metadata(ByteRange { offset: size.saturating_sub(TAIL_BYTES), length: size.min(TAIL_BYTES) }, stats)?;
    let is_encrypted = tail.ends_with(ENCRYPTED_MAGIC);
    let room = size.checked_sub(TAIL_BYTES + MAGIC.len() as u64);
    let (Some(room), true) = (room, is_encrypted || tail.ends_with(MAGIC)) else {
        let head = open.read_metadata(ByteRange { offset: 0, length: size.min(MAGIC.len() as u64) }, stats)?;
        return Err(match head.as_ref() {
            MAGIC | ENCRYPTED_MAGIC => {
                Error::damaged("the file is truncated, or still being written: it has no Parquet footer")
            }
            [] => Error::damaged("the file is empty, so it is not a Parquet file"),
            _ => Error::invalid("not a Parquet file; a glob such as '*.parquet' leaves out a folder's other files"),
        });
    };
    let length = u64::from(u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]));
    if length > room {
        return Err(Error::damaged(format!("the file is truncated: its footer claims {length} of its {size} bytes")));
    }
    limits::check("the footer's size", length, limits::FOOTER_BYTES)?;
    Ok((open.read_metadata(ByteRange { offset: size - TAIL_BYTES - length, length }, stats)?, is_encrypted))
}

/// A writer may keep a file's wrapped keys in a file beside it.
fn read_key_material(storage: &dyn Storage, path: &str, stats: &mut Stats) -> Result<Bytes> {
    let (folder, name) = path.split_at(folder_of(path).len());
    let beside = format!("{folder}_KEY_MATERIAL_FOR_{name}.json");
    let open =
        storage.resolve(&beside).and_then(|address| storage.open(&address)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                Error::invalid(format!("it is encrypted, and its keys are in {beside}, which is missing"))
            }
            _ => error.in_file(&beside),
        })?;
    limits::check("the size of its key material", open.stat.size, limits::FOOTER_BYTES)?;
    open.read_metadata(ByteRange { offset: 0, length: open.stat.size }, stats)
}
