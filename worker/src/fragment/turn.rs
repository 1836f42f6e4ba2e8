//! Fragments take turns on a GPU. One that another query's keeps waiting is left to the CPU.

use std::time::Duration;

use futures::channel::oneshot;
use pagescan_protocol::query_id::QueryId;
use parking_lot::Mutex;

/// A queue of quick fragments clears in this time. One that reads from slow storage can take minutes.
const MAX_WAIT: Duration = Duration::from_secs(3);

/// Whether it has started in time. `latest` is the query of the fragment that started last.
pub async fn comes(mut start: oneshot::Receiver<()>, own: QueryId, latest: &Mutex<Option<QueryId>>) -> bool {
    while tokio::time::timeout(MAX_WAIT, &mut start).await.is_err() {
        if *latest.lock() != Some(own) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn it_waits_only_for_its_own_query() {
        let (own, other) = (QueryId(1), QueryId(2));
        let after_a_long_one_of = async |query| {
            let ((starts, start), latest) = (oneshot::channel(), Mutex::new(Some(query)));
            let ends = tokio::time::sleep(MAX_WAIT + Duration::from_secs(1));
            tokio::join!(comes(start, own, &latest), ends.map(|()| starts.send(()))).0
        };
        assert_eq!(tokio::join!(after_a_long_one_of(own), after_a_long_one_of(other)), (true, false));
    }
}
