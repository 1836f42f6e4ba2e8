//! Metrics for Prometheus. No label holds a user's text, so their number is fixed.

use std::collections::BTreeMap;

use anyhow::Result;
use pagescan_coordinator::{Coordinator, Queries, QueryReport, QueryState, WorkerReport};
use pagescan_protocol::health::Health;
use pagescan_protocol::stats::Stats;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

type Labelled<Metric> = Family<[(&'static str, String); 1], Metric>;
/// A name, what it counts, and how much of that.
type Measure = (&'static str, &'static str, fn(&Stats) -> u64);

/// Of a coordinator's queries, and of a worker's scans.
const READS: [Measure; 7] = [
    ("read_bytes", "Bytes asked of the operating system", |stats| stats.bytes_read),
    ("reads", "Read calls", |stats| stats.read_requests),
    ("gpu_pages", "Data pages decoded on a GPU", |stats| stats.pages_decoded_gpu),
    ("cpu_pages", "Data pages decoded on the CPU", |stats| stats.pages_decoded_cpu),
    ("skipped_pages", "Data pages skipped since none of their rows passed the filter", |stats| {
        stats.pages_skipped_by_filter
    }),
    ("gpu_cache_hits", "Segments of columns that a GPU had in its cache", |stats| stats.gpu_cache_hits),
    ("gpu_cache_misses", "Segments of columns that a GPU needed and did not have", |stats| stats.gpu_cache_misses),
];
const PLANS: [Measure; 5] = [
    ("table_bytes", "The size of the scanned tables, before pruning", |stats| stats.bytes_total),
    ("retried_units", "Work units asked for again after a stream broke", |stats| stats.units_retried),
    ("moved_units", "Work units taken from a slow worker", |stats| stats.units_moved),
    ("reruns", "Plans in stages that ran again", |stats| stats.plans_rerun),
    ("damaged_copies", "Copies of files that others stood in for", |stats| stats.damaged_copies.len() as u64),
];

/// Totals over the queries that have ended.
#[derive(Clone)]
pub struct QueryMetrics {
    ended: Labelled<Counter>,
    seconds: Histogram,
    rows: Counter,
    totals: Vec<(Measure, Counter)>,
}

impl QueryMetrics {
    pub fn of(queries: &Queries) -> Self {
        let metrics = Self {
            ended: Family::default(),
            seconds: Histogram::new(exponential_buckets(0.001, 2.0, 20)),
            rows: Counter::default(),
            totals: READS.into_iter().chain(PLANS).map(|measure| (measure, Counter::default())).collect(),
        };
        // A rate needs a series that was there before its first event.
        for state in [QueryState::Finished, QueryState::Failed, QueryState::Cancelled] {
            metrics.ended.get_or_create(&[("state", state.to_string())]).inc_by(0);
        }
        let observer = metrics.clone();
        queries.observe(move |report| observer.count(report));
        metrics
    }

    fn count(&self, report: &QueryReport) {
        self.ended.get_or_create(&[("state", report.state.to_string())]).inc();
        self.seconds.observe(report.seconds);
        self.rows.inc_by(report.rows);
        for ((_, _, amount), total) in &self.totals {
            total.inc_by(amount(&report.stats));
        }
    }

    fn register(&self, registry: &mut Registry, under_way: &[QueryReport]) {
        let states = [QueryState::Planning, QueryState::Planned, QueryState::Queued, QueryState::Running];
        let count = |state| (state, under_way.iter().filter(|query| query.state == state).count());
        registry.register("queries", "Queries under way", gauges("state", states.map(count)));
        registry.register("queries_ended", "Queries that have ended", self.ended.clone());
        registry.register("query_seconds", "Time from a query's arrival to its end", self.seconds.clone());
        registry.register("query_rows", "Rows of results", self.rows.clone());
        for ((name, help, _), total) in &self.totals {
            registry.register(format!("query_{name}"), *help, total.clone());
        }
    }
}

fn gauges(label: &'static str, values: impl IntoIterator<Item = (impl ToString, usize)>) -> Labelled<Gauge> {
    let family = Labelled::<Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.to_string())]).set(value as i64);
    }
    family
}

fn health_of_running(workers: &[WorkerReport]) -> impl Iterator<Item = &Health> {
    workers.iter().flat_map(|worker| &worker.health)
}

fn register_cluster(registry: &mut Registry, workers: &[WorkerReport]) {
    let running = health_of_running(workers).count();
    let states = [("running", running), ("away", workers.len() - running)];
    registry.register("workers", "Workers, by whether they answer", gauges("state", states));
    let gpus =
        |lost: bool| health_of_running(workers).flat_map(|worker| &worker.gpus).filter(|gpu| gpu.lost == lost).count();
    let states = [("working", gpus(false)), ("lost", gpus(true))];
    registry.register("gpus", "GPU pipelines of the workers that answer", gauges("state", states));
    let cached: u64 = health_of_running(workers).flat_map(|worker| &worker.gpus).map(|gpu| gpu.cache_bytes).sum();
    registry.register("gpu_cache_bytes", "Table data that their GPUs keep", ConstGauge::new(cached as i64));
}

fn register_own(registry: &mut Registry, workers: &[WorkerReport]) {
    let scans: u64 = health_of_running(workers).map(|worker| worker.scans).sum();
    registry.register("worker_scans", "Scan requests under way", ConstGauge::new(scans as i64));
    for (name, help, amount) in READS {
        let total: u64 = health_of_running(workers).map(|worker| amount(&worker.totals)).sum();
        registry.register(format!("worker_{name}"), help, ConstCounter::new(total));
    }
    let (mut lost, mut cached) = (BTreeMap::<usize, usize>::new(), BTreeMap::<usize, usize>::new());
    for gpu in health_of_running(workers).flat_map(|worker| &worker.gpus) {
        *lost.entry(gpu.ordinal).or_default() |= usize::from(gpu.lost);
        *cached.entry(gpu.ordinal).or_default() += gpu.cache_bytes as usize;
    }
    registry.register("worker_gpu_lost", "Whether a GPU has failed", gauges("gpu", lost));
    registry.register("worker_gpu_cache_bytes", "Table data that a GPU keeps", gauges("gpu", cached));
}

/// `coordinator` and `own_workers` are those of this process, if it has any.
pub async fn scrape(
    role: &'static str,
    is_ready: bool,
    coordinator: Option<(&Coordinator, &QueryMetrics)>,
    own_workers: Option<&[WorkerReport]>,
) -> Result<String> {
    let mut registry = Registry::with_prefix("pagescan");
    let build = Info::new([("version", env!("CARGO_PKG_VERSION")), ("role", role)]);
    registry.register("build", "The program", build);
    registry.register("ready", "Whether it is ready", ConstGauge::new(i64::from(is_ready)));
    if let Some((coordinator, totals)) = coordinator {
        totals.register(&mut registry, &coordinator.queries().under_way());
        register_cluster(&mut registry, &coordinator.workers().await?);
    }
    if let Some(workers) = own_workers {
        register_own(&mut registry, workers);
    }
    let mut text = String::new();
    encode(&mut text, &registry)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::page::tests::with_a_lost_gpu;

    #[test]
    fn a_lost_gpu_shows_at_its_worker_and_at_the_coordinator() {
        let (mut registry, mut text) = (Registry::default(), String::new());
        register_cluster(&mut registry, &with_a_lost_gpu());
        register_own(&mut registry, &with_a_lost_gpu());
        encode(&mut text, &registry).unwrap();
        for line in [r#"gpus{state="lost"} 1"#, r#"worker_gpu_lost{gpu="0"} 0"#, r#"worker_gpu_lost{gpu="1"} 1"#] {
            assert!(text.lines().any(|other| other == line), "{text}");
        }
        for line in
            ["gpu_cache_bytes 3000000", r#"worker_gpu_cache_bytes{gpu="0"} 3000000"#, "worker_gpu_cache_hits_total 7"]
        {
            assert!(text.lines().any(|other| other == line), "{text}");
        }
    }
}
