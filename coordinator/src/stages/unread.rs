//! Discards the rows of a shuffle's partition that is not wanted, as when a join's build side has no row there.
//!
//! The engine calls the senders only when a partition is first read. Those that it never calls would keep that partition's
//! rows for it. So a partition that is dropped unread is read to its end, or to its query's. Letting go any sooner could
//! abandon a call that its sender has not seen yet.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_distributed::NetworkShuffleExec;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::{Plan, tapped};
use crate::runtime::stop;

/// They end with their plan, or with their query.
type Readers = Arc<Mutex<Vec<SpawnedTask<()>>>>;

struct Unread(Option<Batches>, Readers);

impl Unread {
    fn read(mut self) -> Batches {
        self.0.take().expect("it is taken once")
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut batches) = self.0.take().filter(|_| stop::pool().is_some()) {
            self.1.lock().push(SpawnedTask::spawn(async move { while let Some(Ok(_)) = batches.next().await {} }));
        }
    }
}

pub fn discard_unread(plan: Plan) -> Result<Plan> {
    let watch = |node: Plan| {
        if !node.is::<NetworkShuffleExec>() {
            return Ok(Transformed::no(node));
        }
        let readers = Readers::default();
        Ok(Transformed::yes(tapped(node, move |_, batches, _| {
            stream::iter([Unread(Some(batches), readers.clone())]).flat_map(Unread::read).boxed()
        })))
    };
    plan.transform_up(watch).data()
}
