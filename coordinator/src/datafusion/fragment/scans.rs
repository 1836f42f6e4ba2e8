//! A fragment's scans, as the worker that runs it needs them.

use std::sync::Arc;

use async_trait::async_trait;
use pagescan_error::{Error, Result};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::expr::Expr;
use pagescan_protocol::fragment::{FragmentScan, Narrowing};
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::WorkUnit;

use crate::datafusion::tap::Plan;
use crate::scan::estimate::Domain;
use crate::scan::{Assignment, ScanExec, narrow};

pub struct Scans {
    plans: Vec<Plan>,
    /// A position among each scan's workers.
    worker: usize,
}

fn execs(plans: &[Plan]) -> impl Iterator<Item = &ScanExec> {
    plans.iter().filter_map(|plan| plan.downcast_ref())
}

/// A scan that a fragment takes has one worker or is in a stage, and so all its units are planned.
fn planned(scan: &ScanExec) -> &[Assignment] {
    scan.plan.assignments.all().expect("a fragment's scans are planned")
}

impl Scans {
    /// `None` unless a worker in this process has every unit, and would run a fragment of that size.
    pub fn taken(plans: &[Plan]) -> Option<Self> {
        Self::taken_as(plans, execs(plans).map(|scan| scan.plan.assignments.bytes()).fold(0, u64::saturating_add))
    }

    pub fn of_any_size(plans: &[Plan]) -> Option<Self> {
        Self::taken_as(plans, u64::MAX)
    }

    fn taken_as(plans: &[Plan], bytes: u64) -> Option<Self> {
        let worker = execs(plans).next()?.workers.iter().position(|member| member.api.takes_fragment(bytes))?;
        // Only a stage's scan is one worker's share. Any other must be free to use them all.
        let is_own = execs(plans).all(|scan| {
            if scan.plan.staged {
                scan.planner().is_none()
            } else {
                scan.workers.len() == 1 && scan.planner().is_some()
            }
        });
        let has_copy = |assignment: &Assignment| assignment.replicas.iter().any(|replica| replica.worker == worker);
        let has_all = execs(plans).all(|scan| scan.plan.assignments.all().is_some_and(|all| all.iter().all(has_copy)));
        (is_own && has_all).then(|| Self { plans: plans.to_vec(), worker })
    }

    pub fn each(&self) -> impl Iterator<Item = &ScanExec> {
        execs(&self.plans)
    }

    pub fn first(&self) -> &ScanExec {
        self.each().next().expect("it has been taken for its first scan's worker")
    }

    pub fn worker(&self) -> &Arc<dyn WorkerApi> {
        &self.first().workers[self.worker].api
    }

    fn units(&self, assignments: &[Assignment]) -> Vec<WorkUnit> {
        assignments.iter().map(|assignment| assignment.unit_at(self.worker)).collect()
    }

    pub fn for_request(&self) -> Vec<FragmentScan> {
        let of_scan = |scan: &ScanExec| FragmentScan { spec: scan.plan.spec.clone(), units: self.units(planned(scan)) };
        self.each().map(of_scan).collect()
    }
}

/// A stage has no footers to prune by.
#[async_trait]
impl Narrowing for Scans {
    async fn narrow(&self, scan: usize, filter: Expr) -> Result<(Vec<WorkUnit>, Stats)> {
        let scan = self.each().nth(scan).ok_or_else(|| Error::internal("a fragment names a scan that it lacks"))?;
        let Some(planner) = scan.planner() else { return Ok((self.units(planned(scan)), Stats::default())) };
        let (left, cost) = narrow(planner, &scan.plan, filter).await?;
        Ok((self.units(&left), cost))
    }

    fn range(&self, scan: usize, column: usize) -> Option<[i64; 2]> {
        let scan = self.each().nth(scan)?;
        let (least, greatest) = Domain::of(scan.planner()?, &scan.plan.spec, column).range?;
        Some([least as i64, greatest as i64])
    }
}
