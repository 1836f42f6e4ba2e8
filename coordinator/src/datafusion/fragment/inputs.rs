//! Collects the rows that the engine computes for a fragment. No operator can run twice, so if the fragment is declined
//! its subtree gets those same rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::datafusion::arrange::Batches;
use crate::datafusion::tap::{Plan, started_by};

/// The engine streams an input that is larger.
const MAX_BYTES: usize = 512 << 20;

pub struct Collected {
    pub plan: Plan,
    /// For each partition, what has been read and the rest.
    partitions: Vec<(Vec<RecordBatch>, Option<Batches>)>,
    _memory: MemoryReservation,
}

impl Collected {
    pub async fn new(plan: Plan, context: &Arc<TaskContext>) -> Result<Self> {
        let memory = MemoryConsumer::new("the input of a GPU's operators").register(context.memory_pool());
        let read = async |partition: usize| -> Result<_> {
            let (mut rest, mut batches) = (plan.execute(partition, context.clone())?.boxed(), Vec::new());
            while let Some(batch) = rest.try_next().await? {
                let fits = memory.try_grow(batch.get_array_memory_size()).is_ok() && memory.size() <= MAX_BYTES;
                batches.push(batch);
                if !fits {
                    return Ok((batches, Some(rest)));
                }
            }
            Ok((batches, None))
        };
        let partitions = try_join_all((0..plan.output_partitioning().partition_count()).map(read)).await?;
        Ok(Self { plan, partitions, _memory: memory })
    }

    /// `None` if there are too many.
    pub fn batches(&self) -> Option<impl Iterator<Item = &RecordBatch>> {
        let is_whole = self.partitions.iter().all(|(_, rest)| rest.is_none());
        is_whole.then(|| self.partitions.iter().flat_map(|(batches, _)| batches))
    }

    /// An operator that gives all the rows, from the first.
    pub fn replay(self) -> Plan {
        let partitions = Mutex::new(self.partitions);
        started_by(self.plan, move |_, partition, _| {
            let (batches, rest) = std::mem::take(&mut partitions.lock()[partition]);
            stream::iter(batches).map(Ok).chain(stream::iter(rest).flatten()).boxed()
        })
    }
}
