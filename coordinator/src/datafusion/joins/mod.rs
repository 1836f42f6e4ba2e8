//! Chooses the order of joins, and how each is run. The engine itself keeps the order in which they were written.
//!
//! ```text
//! operators --graph--> relations and what ties them --search--> a tree of relations --assemble--> operators
//! ```
//!
//! [`estimate`] guesses each operator's rows, [`cardinality`] those of any set of a graph's relations, and [`sides`]
//! decides which input of a join is built. All of it works on the physical plan, whose scans have been pruned.

mod assemble;
mod cardinality;
mod estimate;
mod graph;
mod search;
mod sides;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};

use self::cardinality::Cardinality;
use self::estimate::Estimate;
use self::graph::Graph;
use super::limits::checkpoint;
use super::tap::Plan;

/// The same rows, from joins that run in this many partitions.
pub fn reorder(plan: Plan, partitions: usize) -> Result<Plan> {
    Ok(planned(plan, partitions)?.0)
}

pub fn likely_rows(plan: Plan) -> Result<f64> {
    Ok(planned(plan, 1)?.1.rows)
}

#[recursive::recursive]
fn planned(node: Plan, partitions: usize) -> Result<(Plan, Estimate)> {
    checkpoint();
    if let Some(mut graph) = Graph::of(&node) {
        let mut estimates = Vec::new();
        for relation in &mut graph.relations {
            let (plan, estimate) = planned(relation.plan.clone(), partitions)?;
            relation.plan = plan;
            estimates.push(estimate);
        }
        let cardinality = Cardinality::new(&graph, &estimates);
        let tree = search::best_tree(&graph, &cardinality);
        let plan = assemble::plan(&graph, &cardinality, &tree, &node.schema(), partitions)?;
        return Ok((plan, cardinality.of_result()));
    }
    let mut inputs = Vec::new();
    let node = node.map_children(|child| {
        let (plan, estimate) = planned(child.clone(), partitions)?;
        inputs.push(estimate);
        Ok(Transformed::new_transformed(plan.clone(), !Arc::ptr_eq(&plan, &child)))
    })?;
    let estimate = Estimate::of(&node.data, &inputs);
    let node = match &inputs[..] {
        [left, right] => sides::choose(node.data, [left.rows, right.rows], estimate.rows, partitions)?,
        _ => node.data,
    };
    Ok((node, estimate))
}
