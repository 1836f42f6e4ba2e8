//! Whether a query is small, and so goes before others.

use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::streaming::StreamingTableExec;
use datafusion_distributed::DistributedLeafExec;
use pagescan_protocol::priority::SMALL_BYTES;

use crate::runtime::engine_threads::Size;
use crate::scan::ScanExec;

/// By the stored bytes that pruning has left, and the rows in memory. A source that tells no size, such as a series, may have
/// any. So may an operator that can make very many rows of few.
pub fn size_of_plan(plan: &dyn ExecutionPlan) -> Size {
    let (mut nodes, mut bytes, mut most) = (vec![plan], 0_u64, SMALL_BYTES);
    while let Some(node) = nodes.pop() {
        let children = node.children();
        if let Some(leaf) = node.downcast_ref::<DistributedLeafExec>() {
            nodes.push(&**leaf.original());
        } else if let Some(scan) = node.downcast_ref::<ScanExec>() {
            let assignments = &scan.plan.assignments;
            bytes = bytes.saturating_add(assignments.all().map_or(u64::MAX, |_| assignments.bytes()));
        } else if let Some(kept) = in_memory(node) {
            bytes = bytes.saturating_add(kept);
        } else if node.is::<RecursiveQueryExec>() || (children.is_empty() && !reads_nothing(node)) {
            return Size::Large;
        } else if node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>() {
            most = SMALL_BYTES.isqrt();
        }
        nodes.extend(children.into_iter().map(|child| &**child));
    }
    if bytes <= most { Size::Small } else { Size::Large }
}

fn in_memory(node: &dyn ExecutionPlan) -> Option<u64> {
    let rows = node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<MemorySourceConfig>()?;
    Some(rows.partitions().iter().flatten().map(|batch| batch.get_array_memory_size() as u64).sum())
}

/// Only `information_schema` has streaming tables.
fn reads_nothing(leaf: &dyn ExecutionPlan) -> bool {
    leaf.is::<EmptyExec>()
        || leaf.is::<PlaceholderRowExec>()
        || leaf.is::<ExplainExec>()
        || leaf.is::<StreamingTableExec>()
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{SessionConfig, SessionContext};
    use futures::executor::block_on;

    use super::*;

    fn is_small(sql: &str) -> bool {
        let session = SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
        let plan = block_on(async { session.sql(sql).await?.create_physical_plan().await });
        size_of_plan(&*plan.unwrap()) == Size::Small
    }

    #[test]
    fn size_is_by_the_work_that_a_plan_may_do() {
        let rows = format!("(values {}(0))", "(1), ".repeat(600));
        assert!(
            ["show tables", "explain select * from range(9)", &format!("select * from {rows}")].map(is_small)
                == [true; 3]
        );
        assert!(["select * from range(9)", &format!("select * from {rows} a, {rows} b")].map(is_small) == [false; 2]);
    }
}
