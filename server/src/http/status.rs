//! What a server has to show, which its role fills in as it starts.

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use pagescan_coordinator::{Coordinator, WorkerReport};
use pagescan_protocol::api::WorkerApi;

use super::metrics::{self, QueryMetrics};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Ready,
    Draining,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Phase::Starting => "starting",
            Phase::Ready => "ready",
            Phase::Draining => "draining",
        }
    }
}

pub struct NodeStatus {
    pub role: &'static str,
    announce: fn(&str),
    phase: Mutex<Phase>,
    coordinator: OnceLock<(Arc<Coordinator>, QueryMetrics)>,
    /// Those of this process.
    workers: OnceLock<Vec<Arc<dyn WorkerApi>>>,
}

impl NodeStatus {
    pub fn new(role: &'static str, announce: fn(&str)) -> Self {
        let phase = Mutex::new(Phase::Starting);
        Self { role, announce, phase, coordinator: OnceLock::new(), workers: OnceLock::new() }
    }

    pub fn show_coordinator(&self, coordinator: &Arc<Coordinator>) {
        _ = self.coordinator.set((coordinator.clone(), QueryMetrics::of(&coordinator.queries())));
    }

    pub fn show_workers(&self, workers: impl IntoIterator<Item = Arc<dyn WorkerApi>>) {
        _ = self.workers.set(workers.into_iter().collect());
    }

    /// `banner` says where it serves.
    pub fn ready(&self, banner: &str) {
        self.enter(Phase::Ready);
        (self.announce)(banner);
    }

    pub fn draining(&self) {
        self.enter(Phase::Draining);
        (self.announce)("draining");
    }

    fn enter(&self, phase: Phase) {
        *self.phase.lock().expect("nothing panics under the lock") = phase;
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock().expect("nothing panics under the lock")
    }

    pub fn coordinator(&self) -> Option<&Coordinator> {
        self.coordinator.get().map(|(coordinator, _)| &**coordinator)
    }

    pub async fn own_workers(&self) -> Vec<WorkerReport> {
        let mut all = Vec::new();
        for worker in self.workers.get().into_iter().flatten() {
            let (node, health) = (worker.node().await.ok().flatten(), worker.health().await.ok());
            all.push(WorkerReport { node, url: worker.url().map(str::to_owned), health, problem: None });
        }
        all
    }

    /// In the OpenMetrics format.
    pub async fn metrics(&self) -> Result<String> {
        let own_workers = if self.workers.get().is_some() { Some(self.own_workers().await) } else { None };
        let coordinator = self.coordinator.get().map(|(coordinator, totals)| (&**coordinator, totals));
        metrics::scrape(self.role, self.phase() == Phase::Ready, coordinator, own_workers.as_deref()).await
    }
}
