//! Tells a shuffle's senders when one of its partitions is not wanted, as when a join's build side has no row there.
//!
//! The engine calls the senders only when a partition is first read. Those that it never calls would keep that partition's
//! rows for it. So a partition that is dropped unread asks each sender, and lets go at the first batch.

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
type Refusals = Arc<Mutex<Vec<SpawnedTask<()>>>>;

struct Unread(Option<Batches>, Refusals);

impl Unread {
    fn read(mut self) -> Batches {
        self.0.take().expect("it is taken once")
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut batches) = self.0.take().filter(|_| stop::pool().is_some()) {
            self.1.lock().push(SpawnedTask::spawn(async move { drop(batches.next().await) }));
        }
    }
}

pub fn refuse_unread(plan: Plan) -> Result<Plan> {
    let watch = |node: Plan| {
        if !node.is::<NetworkShuffleExec>() {
            return Ok(Transformed::no(node));
        }
        let refusals = Refusals::default();
        Ok(Transformed::yes(tapped(node, move |_, batches, _| {
            stream::iter([Unread(Some(batches), refusals.clone())]).flat_map(Unread::read).boxed()
        })))
    };
    plan.transform_up(watch).data()
}
