//! Reads from the page cache into memory that only a GPU will look at.
//!
//! The kernel's copy first fetches every line that it is about to overwrite, which halves its rate into memory
//! outside the CPU's caches. So it copies into a small buffer, and streaming stores take the bytes from there.

use std::cell::RefCell;
use std::fs::File;
use std::io::IoSliceMut;

use rustix::io::{ReadWriteFlags, preadv2};

/// It stays in a core's second-level cache.
const BUFFER_BYTES: usize = 256 << 10;
const LINE: usize = 64;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_BYTES]);
}

/// Fills the start of `target`, for as far as the page cache has it, and returns how far that is.
pub fn read_cached(file: &File, offset: u64, target: &mut [u8]) -> usize {
    let mut done = 0;
    BUFFER.with_borrow_mut(|buffer| {
        for part in target.chunks_mut(BUFFER_BYTES) {
            let into = &mut [IoSliceMut::new(&mut buffer[..part.len()])];
            let read = preadv2(file, into, offset + done as u64, ReadWriteFlags::NOWAIT).unwrap_or(0);
            copy_past_caches(&buffer[..read], &mut part[..read]);
            done += read;
            if read < part.len() {
                break;
            }
        }
    });
    done
}

fn copy_past_caches(from: &[u8], to: &mut [u8]) {
    let start = to.as_ptr().align_offset(LINE).min(to.len());
    let end = to.len() - (to.len() - start) % LINE;
    to[..start].copy_from_slice(&from[..start]);
    to[end..].copy_from_slice(&from[end..]);
    #[cfg(not(target_arch = "x86_64"))]
    to[start..end].copy_from_slice(&from[start..end]);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: each pair is 16 bytes, the target's are aligned, and the fence orders the stores before any other access.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        for (from, to) in from[start..end].chunks_exact(16).zip(to[start..end].chunks_exact_mut(16)) {
            _mm_stream_si128(to.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast()));
        }
        _mm_sfence();
    }
}
