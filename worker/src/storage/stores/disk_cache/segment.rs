//! The file that holds what has been fetched of 4 MiB of one version of an object.
//!
//! ```text
//! | a CRC-32 for each block | the segment's name, and a 0 | block 0 | (a hole) | block 2 | ...
//! 0                         4 KiB                         8 KiB
//! ```
//!
//! A block counts only if its checksum fits, and all who write it write the same bytes. So the file needs no lock and
//! no sync: what a kill, a crash or the drive has damaged is fetched again.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const BLOCK_BYTES: usize = 4 << 10;
pub const SEGMENT_BYTES: usize = 4 << 20;
const CHECKSUMS_BYTES: usize = SEGMENT_BYTES / BLOCK_BYTES * size_of::<u32>();
const HEAD_BYTES: usize = 8 << 10;
pub const MAX_NAME_BYTES: usize = HEAD_BYTES - CHECKSUMS_BYTES - 1;

/// Never 0, which is what a block has that was not written.
fn checksum(number: usize, block: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(number as u32);
    hasher.update(block);
    hasher.finalize().max(1).to_le_bytes()
}

/// The checksums, if the file is this segment's.
pub fn checksums(file: &File, name: &str) -> Option<Vec<u8>> {
    let mut head = vec![0; CHECKSUMS_BYTES + name.len() + 1];
    file.read_exact_at(&mut head, 0).ok()?;
    (head[CHECKSUMS_BYTES..].strip_suffix(&[0]) == Some(name.as_bytes())).then_some(head)
}

pub fn begin(file: &File, name: &str) -> io::Result<()> {
    file.write_all_at(&[name.as_bytes(), &[0]].concat(), CHECKSUMS_BYTES as u64)
}

/// `start` is where a block starts in the segment. Returns the part of the buffer from the first block that it could
/// not fill to the last.
pub fn read(file: &File, checksums: &[u8], start: usize, buffer: &mut [u8]) -> Range<usize> {
    let stored = |at: usize| &checksums[(start + at) / BLOCK_BYTES * 4..][..4];
    let blocks = (0..buffer.len()).step_by(BLOCK_BYTES);
    let end_of = |at: usize, length: usize| length.min(at + BLOCK_BYTES);
    let written = blocks.clone().rfind(|&at| stored(at) != [0; 4]).map_or(0, |at| end_of(at, buffer.len()));
    if file.read_exact_at(&mut buffer[..written], (HEAD_BYTES + start) as u64).is_err() {
        return 0..buffer.len();
    }
    let is_sound = |at: usize| {
        at < written && stored(at) == checksum((start + at) / BLOCK_BYTES, &buffer[at..end_of(at, buffer.len())])
    };
    let mut lacking = blocks.filter(|&at| !is_sound(at));
    lacking.next().map_or(0..0, |first| first..end_of(lacking.next_back().unwrap_or(first), buffer.len()))
}

/// `bytes` are whole blocks, but for the object's last.
pub fn write(file: &File, start: usize, bytes: &[u8]) -> io::Result<()> {
    let first = start / BLOCK_BYTES;
    let checksums = (first..).zip(bytes.chunks(BLOCK_BYTES)).flat_map(|(number, block)| checksum(number, block));
    file.write_all_at(bytes, (HEAD_BYTES + start) as u64)?;
    file.write_all_at(&Vec::from_iter(checksums), first as u64 * 4)
}
