//! How a coordinator learns what the scans within a query's stages have read.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderValue, Request};
use futures::future::join_all;
use http_body_util::BodyExt;
use pagescan_cluster::dial::Dialer;
use pagescan_protocol::flight::calls;
use pagescan_protocol::query_id::QueryId;
use parking_lot::Mutex;
use tonic::body::Body;
use tower::ServiceExt;
use url::Url;

use super::channels::QUERY_HEADER;
use crate::scan::ScanExec;
use crate::scan::progress::ScanProgress;

pub const PROGRESS_CALL: &str = "/pagescan.Stages/Footprints";
const FRUGAL: &str = ".frugal";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// One run of a query in stages. It is kept in its session's configuration.
pub struct Staged {
    /// The query's id, and after a dot a number that differs each time that it is run.
    pub run: HeaderValue,
    urls: Vec<Url>,
    dialer: Dialer,
}

pub fn query_of(run: &HeaderValue) -> Option<QueryId> {
    run.to_str().ok()?.split_once('.')?.0.parse().ok()
}

/// Whether the run's plan is a [frugal](crate::datafusion::frugal) one.
pub fn is_frugal(run: &HeaderValue) -> bool {
    run.as_bytes().ends_with(FRUGAL.as_bytes())
}

impl Staged {
    pub fn new(query: QueryId, is_frugal: bool, urls: Vec<Url>, dialer: Dialer) -> Self {
        let run = format!("{query}.{}{}", rand::random::<u32>(), if is_frugal { FRUGAL } else { "" });
        Self { run: run.try_into().expect("digits, letters and dots make a header"), urls, dialer }
    }

    /// By the position of each worker that answers in time.
    pub async fn progress(&self) -> Vec<(usize, Vec<(u64, ScanProgress)>)> {
        let answers = join_all(self.urls.iter().map(|url| tokio::time::timeout(ANSWER_TIMEOUT, self.ask(url)))).await;
        answers.into_iter().enumerate().filter_map(|(at, answer)| Some((at, answer.ok()??))).collect()
    }

    async fn ask(&self, url: &Url) -> Option<Vec<(u64, ScanProgress)>> {
        let request = Request::post(PROGRESS_CALL).header(QUERY_HEADER, &self.run).body(Body::empty()).ok()?;
        let response = self.dialer.link(url.as_str()).ok()?.oneshot(request).await.ok()?;
        calls::decode(&response.into_body().collect().await.ok()?.to_bytes()).ok()
    }
}

/// The scans of one query's stages on this worker.
#[derive(Debug, Default)]
pub struct Scans(Mutex<Vec<(u64, Arc<Mutex<ScanProgress>>)>>);

impl Scans {
    pub fn add(&self, scan: &ScanExec) {
        self.0.lock().push((scan.plan.tag.scan, scan.progress.clone()));
    }

    pub fn progress(&self) -> Vec<(u64, ScanProgress)> {
        self.0.lock().iter().map(|(id, progress)| (*id, progress.lock().clone())).collect()
    }
}
