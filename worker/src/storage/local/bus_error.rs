//! Touching a mapped file past its end raises `SIGBUS`, and a file can be cut short at any moment.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, compiler_fence};

use memmap2::MmapRaw;

thread_local! {
    /// The address and size of the mapping that this thread is reading, until it fails.
    static GUARDED: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

/// Runs `read`, and says whether the mapping held up. If not, `read` has seen zeros, and the mapping is now empty.
pub fn survive(map: &MmapRaw, read: impl FnOnce()) -> bool {
    // SAFETY: both structs are valid as zeros, and the handler makes only calls that a handler may.
    EARLIER_ACTION.get_or_init(|| unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(libc::SIGBUS, &action, &mut earlier);
        earlier
    });
    GUARDED.set(Some((map.as_ptr() as usize, map.len())));
    compiler_fence(Ordering::SeqCst);
    read();
    compiler_fence(Ordering::SeqCst);
    GUARDED.take().is_some()
}

/// On return the access is made again: to zeros if it was guarded, and otherwise under the earlier handler.
extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and the guarded mapping lives until `survive` returns.
    unsafe {
        let holds = |&(start, bytes): &(usize, usize)| ((*info).si_addr() as usize).wrapping_sub(start) < bytes;
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let replace = |(start, bytes)| libc::mmap(start as _, bytes, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED;
        if !GUARDED.take().filter(holds).is_some_and(replace)
            && let Some(earlier) = EARLIER_ACTION.get()
        {
            libc::sigaction(signal, earlier, null_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_shrink_while_it_is_read() {
        let file = tempfile::tempfile().unwrap();
        for _ in 0..2 {
            file.set_len(1 << 20).unwrap();
            let map = MmapRaw::map_raw(&file).unwrap();
            // SAFETY: the byte lies within the mapping.
            let touch = || _ = unsafe { map.as_ptr().add(500_000).read_volatile() };
            assert!(survive(&map, touch));
            file.set_len(10).unwrap();
            assert!(!survive(&map, touch));
        }
    }
}
