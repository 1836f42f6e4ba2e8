//! Cuts a plan into one part for each worker, if each row of its result comes from one row of a scan, in no order.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use datafusion_proto::protobuf::PhysicalPlanNode;
use pagescan_cluster::dial::Dialer;
use pagescan_error::Result;
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::Output;
use prost::Message;

use crate::datafusion::tap::Plan;
use crate::runtime::errors::from_engine;
use crate::scan::{Assignment, ScanExec, ScanPlan};
use crate::stages::ScanCodec;

/// A part of a plan.
pub struct Share {
    pub url: String,
    pub plan: Bytes,
}

#[derive(Default)]
pub struct Split {
    pub shares: Vec<Share>,
    /// Of the pruning that planning had left for later, with the candidate rows that it ruled out.
    pub pruning: (Stats, u64),
}

/// Whether it gives the same rows for the parts of its input as for the whole.
fn is_by_row(node: &Plan) -> bool {
    let is_plain = match node.downcast_ref::<ScanExec>() {
        // The workers of `serve` have no node, and no address that is meant for clients.
        Some(scan) => {
            matches!(scan.plan.spec.output, Output::Rows(_)) && scan.workers.iter().all(|member| member.node.is_some())
        }
        None => {
            node.is::<ProjectionExec>()
                || node.is::<FilterExec>()
                || node.is::<UnnestExec>()
                || node.is::<UnionExec>()
                || node.is::<RepartitionExec>()
                || node.is::<CoalescePartitionsExec>()
                || node.is::<CooperativeExec>()
        }
    };
    is_plain && node.fetch().is_none()
}

/// The plan with these units for each of its scans, in the order in which a walk meets them.
fn encode(plan: &Plan, units: Vec<Vec<Assignment>>, dialer: &Dialer) -> Result<Bytes> {
    let mut units = units.into_iter();
    let narrow = |node: Plan| match node.downcast_ref::<ScanExec>() {
        Some(scan) => {
            let assignments = units.next().unwrap_or_default().into();
            Ok(Transformed::yes(scan.with_plan(ScanPlan { assignments, staged: true, ..scan.plan.clone() })))
        }
        None => Ok(Transformed::no(node)),
    };
    let (part, codec) =
        (plan.clone().transform_up(narrow).data(), ScanCodec::new(None, dialer.clone(), Arc::default()));
    part.and_then(|part| physical_plan_to_bytes_with_extension_codec(part, &codec)).map_err(from_engine)
}

/// It has no shares if the plan must run in one piece, or has nothing to read.
pub async fn split(plan: Plan, dialer: Dialer) -> Result<Split> {
    let mut scans = Vec::new();
    let walked = plan.apply(|node| {
        scans.extend(node.is::<ScanExec>().then(|| node.clone()));
        Ok(if is_by_row(node) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    // Some expressions have no encoding, and protobuf's decoder stops at 100 levels.
    let travels = || encode(&plan, Vec::new(), &dialer).is_ok_and(|bytes| PhysicalPlanNode::decode(bytes).is_ok());
    let mut split = Split::default();
    if walked.map_err(from_engine)? == TreeNodeRecursion::Stop || !travels() {
        return Ok(split);
    }
    let mut by_worker = BTreeMap::<&str, Vec<Vec<Assignment>>>::new();
    for (at, scan) in scans.iter().filter_map(|node| node.downcast_ref::<ScanExec>()).enumerate() {
        let all = scan.plan.assignments.waves().joined().await?;
        split.pruning.0.add(&all.stats);
        split.pruning.1 += all.ruled_out;
        for assignment in all.assignments {
            let own = by_worker.entry(scan.workers[assignment.worker].name());
            own.or_insert_with(|| vec![Vec::new(); scans.len()])[at].push(assignment);
        }
    }
    for (url, units) in by_worker {
        split.shares.push(Share { url: url.to_owned(), plan: encode(&plan, units, &dialer)? });
    }
    Ok(split)
}
