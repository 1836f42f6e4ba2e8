//! Sets a stream going before its reader comes. A client takes most of a millisecond to ask for the result of a query that
//! has been planned, which is a good part of a lookup's time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use futures::StreamExt;
use futures::future::poll_fn;
use futures::stream::{BoxStream, Peekable};
use parking_lot::Mutex;
use tracing::Instrument;

/// A client may never ask, so the stream is dropped after this long.
const MAX_LEAD: Duration = Duration::from_millis(20);

pub struct HeadStart<T> {
    stream: Arc<Mutex<Option<Peekable<BoxStream<'static, T>>>>>,
    _task: SpawnedTask<()>,
}

impl<T> std::fmt::Debug for HeadStart<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("HeadStart")
    }
}

impl<T: Send + 'static> HeadStart<T> {
    /// It runs as far as its first item.
    pub fn new(stream: BoxStream<'static, T>) -> Self {
        let stream = Arc::new(Mutex::new(Some(stream.peekable())));
        let own = stream.clone();
        let lead = async move {
            let poll = poll_fn(|context| {
                own.lock().iter_mut().for_each(|stream| _ = Pin::new(stream).poll_peek(context));
                Poll::<()>::Pending
            });
            _ = tokio::time::timeout(MAX_LEAD, poll).await;
            own.lock().take();
        };
        Self { stream, _task: SpawnedTask::spawn(lead.in_current_span()) }
    }

    /// The whole stream, unless it has been dropped.
    pub fn take(self) -> Option<BoxStream<'static, T>> {
        self.stream.lock().take().map(StreamExt::boxed)
    }
}

#[cfg(test)]
mod tests {
    use futures::channel::{mpsc, oneshot};
    use futures::stream;

    use super::*;

    #[tokio::test]
    async fn a_reader_in_time_gets_every_item() {
        let (starts, start) = oneshot::channel();
        let lead =
            HeadStart::new(stream::once(async { starts.send(()).map_or(9, |()| 0) }).chain(stream::iter(1..3)).boxed());
        start.await.unwrap();
        assert_eq!(lead.take().unwrap().collect::<Vec<_>>().await, [0, 1, 2]);
    }

    #[tokio::test]
    async fn a_stream_that_nobody_takes_is_dropped() {
        let (sender, receiver) = mpsc::unbounded::<()>();
        let lead = HeadStart::new(receiver.boxed());
        while !sender.is_closed() {
            tokio::time::sleep(MAX_LEAD).await;
        }
        assert!(lead.take().is_none());
    }
}
