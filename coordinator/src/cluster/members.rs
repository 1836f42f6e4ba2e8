//! Which workers there are.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pagescan_cluster::dial::Dialer;
use pagescan_cluster::registry::{Registry, WorkerRecord};
use pagescan_cluster::remote::RemoteWorker;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::flight::calls::VERSION;
use pagescan_protocol::load::Load;
use parking_lot::Mutex;

use super::cached::CachedFiles;

/// A worker that has been lost gets this long to show that it is back.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// When etcd stalls, every lease ends with no fault of its worker. So one that did not leave is still asked for
/// this long, in which it joins again if it is well.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Member {
    pub api: Arc<dyn WorkerApi>,
    pub pipelines: usize,
    /// What this process has asked of it.
    pub load: Load,
    pub cached: CachedFiles,
    /// The id of its data folder, and how it registered.
    pub node: Option<(String, WorkerRecord)>,
    lost: AtomicBool,
    /// When its lease was seen to have ended.
    lapsed: Mutex<Option<Instant>>,
}

impl Member {
    pub fn new(api: Arc<dyn WorkerApi>) -> Arc<Self> {
        Self::with_pipelines(api, 1)
    }

    fn with_pipelines(api: Arc<dyn WorkerApi>, pipelines: usize) -> Arc<Self> {
        Arc::new(Self {
            api,
            pipelines,
            load: Load::default(),
            cached: CachedFiles::default(),
            node: None,
            lost: false.into(),
            lapsed: Mutex::default(),
        })
    }

    pub fn id(&self) -> Option<&str> {
        self.node.as_ref().map(|(id, _)| id.as_str())
    }

    pub fn note(&self, failure: &Error) {
        self.lost.fetch_or(failure.kind() == ErrorKind::WorkerLost, Relaxed);
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }

    /// Spares each query the whole wait for a worker that has gone silent, and yet keeps its lease.
    pub async fn check_if_lost(&self) -> Result<()> {
        if self.is_lost() {
            let silent =
                |_| Error::new(ErrorKind::WorkerLost, format!("the worker at {} does not answer", self.name()));
            tokio::time::timeout(RECHECK_TIMEOUT, self.api.node()).await.map_err(silent)??;
            self.lost.store(false, Relaxed);
        }
        Ok(())
    }

    fn is_in_grace(&self) -> bool {
        let first_seen = || {
            self.lost.store(true, Relaxed);
            Instant::now()
        };
        self.lapsed.lock().get_or_insert_with(first_seen).elapsed() < GRACE
    }

    pub fn name(&self) -> &str {
        self.api.url().unwrap_or("this process")
    }
}

pub type Workers = Arc<[Arc<Member>]>;

/// The cluster as one statement sees it.
#[derive(Debug, Clone)]
pub struct ClusterView {
    pub workers: Workers,
    /// The data folders that have no usable worker, each with the reason.
    pub absent: Vec<(String, String)>,
}

pub struct Membership {
    pub registry: Option<Arc<Registry>>,
    /// The same allocation for as long as the workers stay the same, so that snapshots can be reused.
    workers: Mutex<Workers>,
}

impl Membership {
    pub fn fixed(workers: Vec<(Arc<dyn WorkerApi>, usize)>) -> Self {
        let members = workers.into_iter().map(|(worker, pipelines)| Member::with_pipelines(worker, pipelines));
        Self { registry: None, workers: Mutex::new(members.collect()) }
    }

    pub fn registered(registry: Arc<Registry>) -> Self {
        Self { registry: Some(registry), workers: Mutex::default() }
    }

    pub fn view(&self, dialer: &Dialer) -> Result<ClusterView> {
        let mut workers = self.workers.lock();
        let Some(registry) = &self.registry else {
            return Ok(ClusterView { workers: workers.clone(), absent: Vec::new() });
        };
        let (registered, folders) = registry.read(|state| Ok::<_, Error>((state.workers()?, state.folders()?)))?;
        let (mut members, mut absent) = (Vec::new(), Vec::new());
        for (id, folder) in folders {
            let known = workers.binary_search_by(|member| member.id().cmp(&Some(&id))).ok().map(|at| &workers[at]);
            let Ok(at) = registered.binary_search_by(|(other, _)| other.cmp(&id)) else {
                match known.filter(|member| !folder.left && member.is_in_grace()) {
                    Some(member) => members.push(member.clone()),
                    None => absent.push((id, format!("its worker was last at {}", folder.last_url))),
                }
                continue;
            };
            let known = known.filter(|member| member.node.as_ref() == Some(&registered[at]));
            known.inspect(|member| *member.lapsed.lock() = None);
            match known.cloned().map_or_else(|| connect(registered[at].clone(), dialer), Ok) {
                Ok(member) => members.push(member),
                Err(error) => absent.push((id, error.to_string())),
            }
        }
        if !members.iter().map(Arc::as_ptr).eq(workers.iter().map(Arc::as_ptr)) {
            *workers = members.into();
        }
        Ok(ClusterView { workers: workers.clone(), absent })
    }
}

fn connect((id, record): (String, WorkerRecord), dialer: &Dialer) -> Result<Arc<Member>> {
    if record.protocol != VERSION {
        let message = format!("its worker speaks protocol {}, and this coordinator {VERSION}", record.protocol);
        return Err(Error::unsupported(message));
    }
    let api = Arc::new(RemoteWorker::new(&record.url, dialer)?);
    Ok(Arc::new(Member {
        api,
        pipelines: record.gpus.len().max(1),
        load: Load::default(),
        cached: CachedFiles::default(),
        node: Some((id, record)),
        lost: false.into(),
        lapsed: Mutex::default(),
    }))
}
