//! Probes a chunk's bloom filter, reading only its header and the blocks that the hashes fall in. An encrypted filter
//! can be authenticated only as a whole.

use pagescan_format::ids::ByteRange;
use pagescan_format::statistics::bloom::{BLOCK_BYTES, Header, block_may_hold};

use super::locate::Locator;
use crate::encryption::{ChunkCipher, Module, stored_length};
use crate::storage::coalesce::coalesce;
use crate::{Error, Result, Stats};

/// A header takes under 20 bytes today.
const HEADER_READ: u64 = 64;
/// The length, the nonce and the tag around encrypted bits.
const SEAL_BYTES: u64 = 32;

/// For each hash, whether the chunk may hold it.
pub fn probe(locator: &Locator<'_>, hashes: &[u64], stats: &mut Stats) -> Result<Vec<bool>> {
    let offset =
        locator.file.footer.chunk(locator.chunk).bloom_filter_offset().and_then(|offset| offset.try_into().ok());
    let verdicts = offset.map(|offset| locator.unless_damaged(probe_at(locator, offset, hashes, stats)));
    Ok(verdicts.transpose()?.flatten().unwrap_or_else(|| vec![true; hashes.len()]))
}

fn probe_at(locator: &Locator<'_>, offset: u64, hashes: &[u64], stats: &mut Stats) -> Result<Vec<bool>> {
    let length = locator.file.footer_offset().saturating_sub(offset).min(locator.file.header_read(HEADER_READ));
    let start = locator.open.read_metadata(ByteRange { offset, length }, stats)?;
    if let Some(cipher) = locator.file.cipher(locator.chunk)? {
        return probe_encrypted(locator, cipher, (offset, &start), hashes, stats);
    }
    let header = Header::parse(&start)?;
    let length = header.header_bytes + header.blocks * BLOCK_BYTES;
    let stated = locator.file.footer.chunk(locator.chunk).bloom_filter_length();
    if offset + length > locator.file.footer_offset() || stated.is_some_and(|stated| stated as u64 != length) {
        return Err(Error::damaged("the bloom filter is not of its stated size"));
    }

    let mut blocks: Vec<(u64, usize)> =
        hashes.iter().enumerate().map(|(at, &hash)| (offset + header.block_offset(hash), at)).collect();
    blocks.sort_unstable();
    let ranges = blocks.iter().map(|&(offset, _)| ByteRange { offset, length: BLOCK_BYTES });
    let mut verdicts = vec![true; hashes.len()];
    for read in coalesce(ranges, locator.open.limits.max_gap, locator.open.limits.max_bytes) {
        let bytes = locator.open.read_metadata(read.bytes, stats)?;
        for &(block, at) in &blocks[read.members] {
            verdicts[at] = block_may_hold(&bytes[(block - read.bytes.offset) as usize..], hashes[at]);
        }
    }
    Ok(verdicts)
}

/// `start` holds the filter's first bytes, from `offset` on.
fn probe_encrypted(
    locator: &Locator<'_>,
    cipher: &ChunkCipher,
    (offset, start): (u64, &[u8]),
    hashes: &[u64],
    stats: &mut Stats,
) -> Result<Vec<bool>> {
    let header = Header { header_bytes: 0, ..Header::parse(&cipher.open(Module::BloomHeader, start)?)? };
    let (offset, length) = (offset + stored_length(start).unwrap_or_default(), header.blocks * BLOCK_BYTES);
    let stored = locator.open.read_metadata(ByteRange { offset, length: length + SEAL_BYTES }, stats)?;
    let bits = cipher.open(Module::BloomBits, &stored)?;
    if bits.len() as u64 != length {
        return Err(Error::damaged("the bloom filter is not of its stated size"));
    }
    Ok(hashes.iter().map(|&hash| block_may_hold(&bits[header.block_offset(hash) as usize..], hash)).collect())
}
