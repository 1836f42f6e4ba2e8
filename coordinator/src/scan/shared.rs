//! One stream that several partitions read. Each item goes to whichever asks first, so a slow partition holds up no other.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures::stream::{self, BoxStream, Fuse};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

/// The readers that found nothing. All are woken, since any one of them may have stopped reading.
#[derive(Default)]
struct Waiting(Mutex<Vec<Waker>>);

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        let wakers = std::mem::take(&mut *self.0.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

struct Source<T> {
    items: Mutex<Fuse<BoxStream<'static, T>>>,
    waiting: Arc<Waiting>,
}

/// Holds a stream until all of its readers have it. From then on, dropping the readers drops the stream.
pub struct Shared<T>(Mutex<Option<(Arc<Source<T>>, usize)>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> std::fmt::Debug for Shared<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Shared")
    }
}

impl<T> Shared<T> {
    /// One of this many readers. The first of them calls `start`.
    pub fn reader(&self, readers: usize, start: &dyn Fn() -> BoxStream<'static, T>) -> impl Stream<Item = T> + use<T> {
        let mut held = self.0.lock();
        let fresh = || (Arc::new(Source { items: Mutex::new(start().fuse()), waiting: Arc::default() }), readers);
        let (source, missing) = held.take().unwrap_or_else(fresh);
        *held = (missing > 1).then(|| (source.clone(), missing - 1));
        stream::poll_fn(move |context| source.poll(context))
    }
}

impl<T> Source<T> {
    fn poll(&self, context: &Context<'_>) -> Poll<Option<T>> {
        let mut items = self.items.lock();
        let (waker, own) = (Waker::from(self.waiting.clone()), context.waker());
        {
            let mut waiting = self.waiting.0.lock();
            waiting.retain(|other| !other.will_wake(own));
            waiting.push(own.clone());
        }
        let item = items.poll_next_unpin(&mut Context::from_waker(&waker));
        drop(items);
        if item.is_ready() {
            // A stream that has yielded promises no wake-up, and may have more.
            self.waiting.0.lock().retain(|other| !other.will_wake(own));
            waker.wake();
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::mpsc;

    use super::*;

    #[test]
    fn each_item_goes_to_one_reader_however_late_that_starts() {
        let (shared, start) = (Shared::default(), || stream::iter(0..3).boxed());
        assert_eq!(shared.reader(2, &start).next().now_or_never(), Some(Some(0)));
        assert_eq!(shared.reader(2, &start).collect().now_or_never(), Some(vec![1, 2]));
    }

    #[test]
    fn the_stream_ends_with_its_last_reader() {
        let (shared, (sender, receiver)) = (Shared::<()>::default(), mpsc::unbounded());
        let receiver = Mutex::new(Some(receiver));
        let start = || receiver.lock().take().unwrap().boxed();
        let (first, second) = (shared.reader(2, &start), shared.reader(2, &start));
        drop(first);
        assert!(!sender.is_closed());
        drop(second);
        assert!(sender.is_closed());
    }
}
