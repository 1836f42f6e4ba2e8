//! How much work a worker or a pipeline has under way.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures::{Stream, StreamExt};

#[derive(Debug, Default)]
pub struct Load(Arc<AtomicU64>);

struct Share(Arc<AtomicU64>, u64);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Load {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts these stored bytes until the stream is dropped.
    pub fn under<S: Stream>(&self, bytes: u64, work: S) -> impl Stream<Item = S::Item> + use<S> {
        self.0.fetch_add(bytes, Relaxed);
        let share = Share(self.0.clone(), bytes);
        work.inspect(move |_| {
            let _held = &share;
        })
    }
}
