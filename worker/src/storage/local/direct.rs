//! Reads that go past the page cache. The disk gets them all at once, where the kernel allows io_uring.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use io_uring::{IoUring, opcode, types};

/// What `O_DIRECT` asks of offsets, lengths and addresses on any common disk.
pub const BLOCK: usize = 4096;
const QUEUE_DEPTH: usize = 64;

thread_local! {
    /// Containers often forbid io_uring.
    static RING: RefCell<Option<IoUring>> = RefCell::new(IoUring::new(QUEUE_DEPTH as u32).ok());
}

/// Reads to each target from its offset, and returns how many bytes each got. That is less than it holds only where the
/// file ends, which should be at `size`.
pub fn read(file: &File, size: u64, reads: &mut [(u64, &mut [u8])]) -> Vec<io::Result<usize>> {
    let ringed: Vec<Option<usize>> = RING.with_borrow_mut(|ring| match ring {
        Some(ring) if reads.len() > 1 => {
            reads.chunks_mut(QUEUE_DEPTH).flat_map(|some| together(ring, file, some)).collect()
        }
        _ => vec![None; reads.len()],
    });
    // An old kernel's ring refuses reads that it would make in the ordinary way.
    let finish = |((offset, target), read): (&mut (u64, &mut [u8]), Option<usize>)| {
        let in_file = size.saturating_sub(*offset).min(target.len() as u64) as usize;
        complete(read.unwrap_or(0), in_file, |start| file.read_at(&mut target[start..], *offset + start as u64))
    };
    reads.iter_mut().zip(ringed).map(finish).collect()
}

/// Any read may stop short. This goes on from the last whole block, until there are `wanted` bytes or no more come.
fn complete(mut got: usize, wanted: usize, mut read_from: impl FnMut(usize) -> io::Result<usize>) -> io::Result<usize> {
    while got < wanted {
        let start = got - got % BLOCK;
        match read_from(start) {
            Ok(read) if start + read > got => got = start + read,
            Ok(_) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(got)
}

/// `None` for a read that failed.
fn together(ring: &mut IoUring, file: &File, reads: &mut [(u64, &mut [u8])]) -> Vec<Option<usize>> {
    for (at, (offset, target)) in reads.iter_mut().enumerate() {
        let read = opcode::Read::new(types::Fd(file.as_raw_fd()), target.as_mut_ptr(), target.len() as u32);
        // SAFETY: this function returns only once every read has ended, and the targets outlive it.
        unsafe { ring.submission().push(&read.offset(*offset).build().user_data(at as u64)) }
            .expect("the queue is empty between calls");
    }
    let mut results = Vec::with_capacity(reads.len());
    while results.len() < reads.len() {
        if let Err(error) = ring.submit_and_wait(reads.len() - results.len())
            && !matches!(
                error.kind(),
                io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock | io::ErrorKind::ResourceBusy
            )
        {
            // The kernel may still write to the targets, so there is no safe way out.
            tracing::error!("io_uring failed with reads under way: {error}");
            std::process::abort();
        }
        results.extend(ring.completion().map(|done| (done.user_data(), done.result())));
    }
    results.sort_unstable();
    results.into_iter().map(|(_, result)| result.try_into().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where reads start, and the outcome, if each gives up to a block and a half of a file of this size.
    fn reads(got: usize, wanted: usize, size: usize) -> (Vec<usize>, usize) {
        let mut starts = Vec::new();
        let read = |start: usize| {
            starts.push(start / BLOCK);
            if starts.len() == 2 {
                Err(io::ErrorKind::Interrupted.into())
            } else {
                Ok((size - start).min(BLOCK * 3 / 2))
            }
        };
        let got = complete(got, wanted, read).unwrap();
        (starts, got)
    }

    #[test]
    fn a_short_read_goes_on_until_the_file_ends() {
        assert_eq!(reads(100, 3 * BLOCK + 7, 3 * BLOCK + 7), (vec![0, 1, 1, 2], 3 * BLOCK + 7));
        assert_eq!(reads(BLOCK + 7, BLOCK + 7, BLOCK + 7), (vec![], BLOCK + 7));
        assert_eq!(reads(BLOCK + 7, 3 * BLOCK, BLOCK + 7), (vec![1], BLOCK + 7), "the file has shrunk");
    }
}
