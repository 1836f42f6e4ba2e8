//! Runs futures ahead of whoever takes their results, within bounds on their number and on the results' size.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt};

use crate::Result;

/// Results that may wait behind a slow future, for each future that may run.
const WAITING_PER_RUNNING: usize = 3;

/// What all of the process's windows hold or expect, and the limit on that.
static ALL_BYTES: AtomicUsize = AtomicUsize::new(0);
static MAX_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Bounds the results that all scans together hold for their clients. Two futures of each always fit.
pub fn limit_read_ahead(bytes: usize) {
    MAX_BYTES.store(bytes, Relaxed);
}

/// One window's part of [`ALL_BYTES`].
struct Part(usize);

impl Part {
    /// Returns the bytes of all windows.
    fn set(&mut self, bytes: usize) -> usize {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.0, bytes));
        ALL_BYTES.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Window {
    /// Futures under way at once.
    pub running: usize,
    /// Bytes of results that have not been taken, with those expected of futures under way. Two futures always fit.
    pub bytes: usize,
    /// Whether to start with one future, and allow one more for each result that is taken.
    pub slow_start: bool,
}

/// Yields the futures' results in order. Each future comes with a guess at its result's size, which counts until
/// `size` has measured a result.
pub fn in_order<T, Work: Future<Output = Result<T>>>(
    queue: BoxStream<'static, Result<(usize, Work)>>,
    window: Window,
    size: fn(&T) -> usize,
) -> impl Stream<Item = Result<T>> {
    let max_ahead = window.running * (1 + WAITING_PER_RUNNING);
    let (mut queue, mut running, mut waiting) = (queue.fuse(), FuturesUnordered::new(), BTreeMap::new());
    let (mut started, mut taken, mut held, mut expected, mut measured) = (0, 0, 0, 0, false);
    let mut part = Part(0);
    stream::poll_fn(move |context| {
        loop {
            let ahead = started - taken;
            let all = part.set(held + running.len() * expected);
            let fits = held + (running.len() + 1) * expected <= window.bytes
                && (expected == 0 || all + expected <= MAX_BYTES.load(Relaxed));
            let room = running.len() < window.running
                && ahead < if window.slow_start { max_ahead.min(taken + 1) } else { max_ahead }
                && (ahead < 2 || fits);
            if room && let Poll::Ready(Some(work)) = queue.poll_next_unpin(context) {
                let ((guess, work), at) = (work?, started);
                running.push(work.map(move |result| (at, result)));
                (started, expected) = (started + 1, if measured { expected } else { expected.max(guess) });
            } else if let Poll::Ready(Some((at, result))) = running.poll_next_unpin(context) {
                let bytes = result.as_ref().map_or(0, size);
                (held, expected, measured) =
                    (held + bytes, if measured { bytes.max(expected / 2) } else { bytes }, true);
                waiting.insert(at, (bytes, result));
            } else {
                break;
            }
        }
        match waiting.remove(&taken) {
            Some((bytes, result)) => {
                (taken, held) = (taken + 1, held - bytes);
                Poll::Ready(Some(result))
            }
            None if started == taken && queue.is_done() => Poll::Ready(None),
            None => Poll::Pending,
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures::executor::block_on_stream;

    use super::*;

    /// How many futures have started when the tenth result is taken, if each result is this large.
    fn started_by_the_tenth(bytes: usize, slow_start: bool) -> usize {
        let started = Arc::new(AtomicUsize::new(0));
        let counter = started.clone();
        let queue =
            stream::repeat_with(move || Ok((bytes, std::future::ready(Ok((counter.fetch_add(1, Relaxed), bytes))))));
        let results = in_order(queue.boxed(), Window { running: 8, bytes: 1000, slow_start }, |result| result.1);
        assert!(block_on_stream(results).take(10).map(|result| result.unwrap().0).eq(0..10));
        started.load(Relaxed)
    }

    #[test]
    fn a_slow_taker_holds_work_back() {
        assert_eq!(started_by_the_tenth(1, false), 9 + 32);
        assert_eq!(started_by_the_tenth(200, false), 9 + 5);
        assert_eq!(started_by_the_tenth(5000, false), 9 + 2);
        assert_eq!(started_by_the_tenth(1, true), 9 + 10);
    }
}
