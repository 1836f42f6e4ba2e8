//! The membership filters of a chunk's pages, interleaved so that one small bucket answers for all of them.
//!
//! A value's hash picks a slot, and the slot lists the pages that have such a value. Against a bloom filter for each
//! page, this has a tenth of the false positives for its size, and a probe costs the same however many pages there are.

use bytemuck::{Pod, Zeroable};

use super::seal::{Part, Seals};
use crate::ids::{ChunkId, PageId};

/// One in this many pages seems to hold a value that it lacks. That takes 13.6 bits for each value.
const SPARSENESS: u64 = 4096;
/// A gap's low bits are stored as they are, and the rest in unary. This suits gaps of about `SPARSENESS`.
const LOW_BITS: u32 = 11;
const BUCKET_ENTRIES: u64 = 512;
const UNSORTED_HASHES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FilterShape {
    pub pages: u64,
    pub buckets: u64,
    /// In each bucket.
    pub slots: u64,
}

impl FilterShape {
    /// Among the slots of all buckets.
    fn slot(&self, hash: u64) -> u64 {
        ((u128::from(hash) * u128::from(self.buckets * self.slots)) >> 64) as u64
    }

    pub fn is_sound(&self) -> bool {
        let keys = self.buckets.checked_mul(self.slots).and_then(|slots| slots.checked_mul(self.pages));
        keys.is_some_and(|keys| keys > 0) && self.pages <= u32::MAX.into()
    }

    pub fn bucket(&self, hash: u64) -> u64 {
        self.slot(hash) / self.slots
    }

    /// The pages that may hold a value, given its bucket's content.
    pub fn pages_with(&self, hash: u64, bucket: &[u8]) -> Vec<PageId> {
        let first = self.slot(hash) % self.slots * self.pages;
        let own = keys(bucket).skip_while(|&key| key < first).take_while(|&key| key - first < self.pages);
        own.map(|key| PageId((key - first) as u32)).collect()
    }
}

fn keys(bucket: &[u8]) -> impl Iterator<Item = u64> {
    let (mut bytes, mut bits, mut held, mut key) = (bucket.iter(), 0_u64, 0, 0);
    std::iter::from_fn(move || {
        while bits == 0 {
            key += u64::from(held) << LOW_BITS;
            (bits, held) = ((*bytes.next()?).into(), 8);
        }
        let zeros = bits.trailing_zeros();
        (key, bits, held) = (key + (u64::from(zeros) << LOW_BITS), bits >> (zeros + 1), held - zeros - 1);
        while held < LOW_BITS {
            (bits, held) = (bits | u64::from(*bytes.next()?) << held, held + 8);
        }
        (key, bits, held) = (key + (bits & ((1 << LOW_BITS) - 1)), bits >> LOW_BITS, held - LOW_BITS);
        Some(key)
    })
}

/// The reverse of [`keys`], for sorted keys.
fn encode(keys: impl Iterator<Item = u64>, out: &mut Vec<u8>) {
    let (mut bits, mut held, mut last) = (0_u64, 0, 0);
    for key in keys {
        let gap = key - std::mem::replace(&mut last, key);
        held += gap >> LOW_BITS;
        while held >= 8 {
            out.push(bits as u8);
            (bits, held) = (bits >> 8, held - 8);
        }
        bits |= ((gap & ((1 << LOW_BITS) - 1)) << 1 | 1) << held;
        held += u64::from(LOW_BITS) + 1;
    }
    out.extend(&bits.to_le_bytes()[..held.div_ceil(8) as usize]);
}

/// The distinct hashes of each page so far.
#[derive(Default)]
pub struct FilterBuilder {
    hashes: Vec<u64>,
    /// Where those of each finished page end.
    ends: Vec<usize>,
    /// How many hashes there were when they were last made distinct.
    distinct: usize,
}

impl FilterBuilder {
    /// Pages come in order.
    pub fn of_page(&mut self, page: PageId) -> &mut Vec<u64> {
        while self.ends.len() < page.index() {
            self.drop_repeats();
            self.ends.push(self.hashes.len());
        }
        // A tiny page can stand for any number of repeats.
        if self.hashes.len() > 2 * self.distinct + UNSORTED_HASHES {
            self.drop_repeats();
        }
        &mut self.hashes
    }

    fn drop_repeats(&mut self) {
        let mut own = self.hashes.split_off(self.ends.last().copied().unwrap_or(0));
        own.sort_unstable();
        own.dedup();
        self.hashes.extend(own);
        self.distinct = self.hashes.len();
    }

    /// Appends where each bucket starts, where the last ends, and then the buckets.
    pub fn finish(mut self, pages: u32, chunk: ChunkId, seals: Seals, out: &mut Vec<u8>) -> FilterShape {
        self.of_page(PageId(pages));
        let (mut keys, pages) = (self.hashes, u64::from(pages.max(1)));
        let buckets = (keys.len() as u64).div_ceil(BUCKET_ENTRIES).max(1);
        let slots = (keys.len() as u64 * SPARSENESS).div_ceil(pages * buckets).max(1);
        let (shape, mut start) = (FilterShape { pages, buckets, slots }, 0);
        for (page, end) in (0..).zip(self.ends) {
            keys[start..end].iter_mut().for_each(|hash| *hash = shape.slot(*hash) * pages + page);
            start = end;
        }
        keys.sort_unstable();
        keys.dedup();

        let (table, mut rest, mut content) = (out.len(), keys.as_slice(), Vec::new());
        out.resize(table + 8 * (buckets as usize + 1), 0);
        for bucket in 0..=buckets {
            let start = (out.len() - table) as u64;
            out[table + 8 * bucket as usize..][..8].copy_from_slice(&start.to_le_bytes());
            if bucket < buckets {
                let (first, own) = (bucket * slots * pages, rest);
                let count = own.partition_point(|&key| key < first + slots * pages);
                rest = &own[count..];
                content.clear();
                encode(own[..count].iter().map(|key| key - first), &mut content);
                seals.append(Part::Bucket(chunk, bucket), &content, out);
            }
        }
        shape
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn keys_survive_their_coding_whatever_their_gaps() {
        let random = &mut StdRng::seed_from_u64(1);
        for count in 0..300 {
            let mut wanted: Vec<u64> = (0..count).map(|_| random.random_range(0..1 << (1 + count % 22))).collect();
            wanted.sort_unstable();
            let mut bytes = Vec::new();
            encode(wanted.iter().copied(), &mut bytes);
            assert_eq!(Vec::from_iter(keys(&bytes)), wanted);
        }
    }
}
