//! Whether a query is small, and so goes before others.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion_distributed::DistributedLeafExec;
use pagescan_protocol::priority::SMALL_BYTES;

use crate::runtime::engine_threads::Size;
use crate::scan::ScanExec;

/// By the stored bytes that pruning has left. A source that tells no size, such as a series, may have any.
pub fn size_of_plan(plan: &dyn ExecutionPlan) -> Size {
    let (mut nodes, mut bytes) = (vec![plan], 0_u64);
    while let Some(node) = nodes.pop() {
        let children = node.children();
        if let Some(leaf) = node.downcast_ref::<DistributedLeafExec>() {
            nodes.push(&**leaf.original());
        } else if let Some(scan) = node.downcast_ref::<ScanExec>() {
            let assignments = &scan.plan.assignments;
            bytes = bytes.saturating_add(assignments.all().map_or(u64::MAX, |_| assignments.bytes()));
        } else if children.is_empty() && !node.is::<EmptyExec>() && !node.is::<PlaceholderRowExec>() {
            return Size::Large;
        }
        nodes.extend(children.into_iter().map(|child| &**child));
    }
    if bytes <= SMALL_BYTES { Size::Small } else { Size::Large }
}
