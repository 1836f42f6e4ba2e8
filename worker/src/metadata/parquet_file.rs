//! One version of a Parquet file, with its footer. It is plain data: reading more of the file takes a `Storage`.

use bytes::Bytes;
use pagescan_format::footer::{Footer, outline};
use pagescan_format::ids::{ByteRange, ChunkId};
use pagescan_format::limits;
use pagescan_protocol::work::FileVersion;
use twox_hash::XxHash64;

use crate::runtime::pool::without_panic;
use crate::storage::{Address, FileStat, OpenFile, Storage, file_changed};
use crate::{Error, ErrorKind, Result, Stats};

pub const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The footer's length and the magic.
const TAIL_BYTES: u64 = 8;

#[derive(Debug)]
pub struct ParquetFile {
    pub version: FileVersion,
    pub footer: Footer,
    pub footer_bytes: Bytes,
    pub stat: FileStat,
    address: Address,
}

impl ParquetFile {
    pub fn load(path: &str, address: Address, open: &OpenFile, stats: &mut Stats) -> Result<Self> {
        let footer_bytes = read_footer(open, stats)?;
        outline::check(&footer_bytes)?;
        let parsed = without_panic(|| Footer::parse(&footer_bytes));
        let footer = parsed.map_err(|why| Error::damaged(format!("the footer cannot be parsed ({why})")))??;
        let (size, footer_hash) = (open.stat.size, XxHash64::oneshot(0, &footer_bytes));
        let version = FileVersion { path: path.into(), size, footer_hash, stamp: open.stat.stamp };
        Ok(Self { version, footer, footer_bytes, stat: open.stat, address })
    }

    /// No page lies at or past this.
    pub fn footer_offset(&self) -> u64 {
        self.version.size - TAIL_BYTES - self.footer_bytes.len() as u64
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

fn read_footer(open: &OpenFile, stats: &mut Stats) -> Result<Bytes> {
    let size = open.stat.size;
    let tail =
        open.read_metadata(ByteRange { offset: size.saturating_sub(TAIL_BYTES), length: size.min(TAIL_BYTES) }, stats)?;
    if tail.ends_with(ENCRYPTED_MAGIC) {
        return Err(outline::encryption_refusal());
    }
    let room = size.checked_sub(TAIL_BYTES + MAGIC.len() as u64);
    let (Some(room), true) = (room, tail.ends_with(MAGIC)) else {
        let head = open.read_metadata(ByteRange { offset: 0, length: size.min(MAGIC.len() as u64) }, stats)?;
        return Err(match head.as_ref() {
            MAGIC => Error::damaged("the file is truncated, or still being written: it has no Parquet footer"),
            [] => Error::damaged("the file is empty, so it is not a Parquet file"),
            _ => Error::invalid("not a Parquet file; a glob such as '*.parquet' leaves out a folder's other files"),
        });
    };
    let length = u64::from(u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]));
    if length > room {
        return Err(Error::damaged(format!("the file is truncated: its footer claims {length} of its {size} bytes")));
    }
    limits::check("the footer's size", length, limits::FOOTER_BYTES)?;
    open.read_metadata(ByteRange { offset: size - TAIL_BYTES - length, length }, stats)
}
