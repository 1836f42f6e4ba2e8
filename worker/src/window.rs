//! Runs a bounded number of jobs ahead of whoever takes their results.

use std::task::Poll;

use futures::stream::{self, BoxStream, FuturesOrdered};
use futures::{Stream, StreamExt};

use crate::Result;

/// Yields the jobs' results in order. At first `window` jobs may be under way or waiting to be taken, and one
/// more for each result that is, up to `most`.
pub fn in_order<T, Job: Future<Output = Result<T>>>(
    jobs: BoxStream<'static, Result<Job>>,
    mut window: usize,
    most: usize,
) -> impl Stream<Item = Result<T>> {
    let (mut jobs, mut running) = (jobs.fuse(), FuturesOrdered::new());
    stream::poll_fn(move |context| {
        while running.len() < window {
            match jobs.poll_next_unpin(context) {
                Poll::Ready(Some(job)) => running.push_back(job?),
                Poll::Ready(None) | Poll::Pending => break,
            }
        }
        match running.poll_next_unpin(context) {
            Poll::Ready(None) if !jobs.is_done() => Poll::Pending,
            Poll::Ready(Some(result)) => {
                window = most.min(window + 1);
                Poll::Ready(Some(result))
            }
            other => other,
        }
    })
}
