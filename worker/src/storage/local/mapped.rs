//! Copies from the page cache into memory that only a GPU will look at.
//!
//! The kernel's own copy fetches every line that it is about to overwrite. Streaming stores do not, and are over
//! twice as fast, but they need the file mapped.

use std::fs::File;
use std::io::IoSliceMut;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::io::{ReadWriteFlags, preadv2};

use super::bus_error;

/// Less than this is not worth a mapping.
pub const MIN_BYTES: usize = 128 << 10;
/// A mapping would fetch missing pages one by one, so the page cache is asked for a byte this often.
const SAMPLE_BYTES: usize = 128 << 10;

const PAGE: usize = 4096;
const LINE: usize = 64;

pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(file: &File, bytes: u64) -> std::io::Result<Self> {
        let map = MmapOptions::new().len(bytes as usize).map_raw_read_only(file)?;
        map.advise(Advice::Random)?;
        Ok(Self(map))
    }

    /// False if the page cache lacks the bytes, or the file has lost them. An ordinary read must then follow.
    pub fn copy(&self, file: &File, offset: u64, target: &mut [u8]) -> bool {
        let (start, end) = (offset as usize, offset as usize + target.len());
        let is_cached =
            |at: usize| preadv2(file, &mut [IoSliceMut::new(&mut [0])], at as u64, ReadWriteFlags::NOWAIT) == Ok(1);
        end <= self.0.len()
            && (start..end).rev().step_by(SAMPLE_BYTES).all(is_cached)
            && self.0.advise_range(Advice::PopulateRead, start, target.len()).is_ok()
            // SAFETY: the range lies within the mapping.
            && bus_error::survive(&self.0, || unsafe { copy_past_caches(self.0.as_ptr().add(start), target) })
    }
}

/// # Safety
/// `from` is as long as `to`.
unsafe fn copy_past_caches(from: *const u8, to: &mut [u8]) {
    // Streaming starts on a line of the target, as early in a page of the source as that allows.
    let page = from.align_offset(PAGE);
    let start = (page + to.as_ptr().wrapping_add(page).align_offset(LINE)).min(to.len());
    let (mut end, bytes, to) = (start, to.len(), to.as_mut_ptr());
    // SAFETY: the caller's promise, and each part ends where the next starts.
    unsafe {
        to.copy_from_nonoverlapping(from, start);
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx") {
            end += stream(from.add(start), to.add(start), bytes - start);
        }
        to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
    }
}

/// Copies whole blocks, and returns their bytes. The hardware fetches ahead within a page, so it takes four at once.
///
/// # Safety
/// Both ends have `bytes` bytes, and `to` starts on a cache line.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) -> usize {
    use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    const BLOCK: usize = 4 * PAGE;
    for block in 0..bytes / BLOCK {
        for line in 0..PAGE / LINE {
            for page in 0..BLOCK / PAGE {
                let at = block * BLOCK + page * PAGE + line * LINE;
                _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(at + BLOCK).cast());
                // SAFETY: the caller's promise.
                unsafe {
                    let (low, high) =
                        (_mm256_loadu_si256(from.add(at).cast()), _mm256_loadu_si256(from.add(at + 32).cast()));
                    _mm256_stream_si256(to.add(at).cast(), low);
                    _mm256_stream_si256(to.add(at + 32).cast(), high);
                }
            }
        }
    }
    _mm_sfence();
    bytes - bytes % BLOCK
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_copy_is_exact_or_declined() {
        let content: Vec<u8> = (0..400_000_u32).map(|at| (at % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&content).unwrap();
        let (mapping, mut memory) = (Mapping::new(&file, 400_000).unwrap(), vec![0; 200_100]);
        for (offset, skew, bytes) in [(0, 0, 16_500), (4097, 63, 200_000), (399_990, 5, 10), (77, 1, 40_000)] {
            let target = &mut memory[skew..skew + bytes];
            // SAFETY: each range lies within the file.
            unsafe { copy_past_caches(mapping.0.as_ptr().add(offset), target) };
            assert!(*target == content[offset..offset + bytes]);
        }
        assert!(!mapping.copy(&file, 300_000, &mut memory));
        file.set_len(100_000).unwrap();
        assert!(!mapping.copy(&file, 0, &mut memory));
    }
}
