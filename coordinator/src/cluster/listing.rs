//! The files at a location, from every worker's listing, and the proof that none is missing.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use pagescan_shared::holder::Listing;
use pagescan_shared::registry::{Paths, Registry};
use pagescan_shared::sidecar::SidecarInfo;
use pagescan_shared::stats::Stats;
use pagescan_shared::work::FileVersion;
use pagescan_shared::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::members::{Holders, View};
use super::{Cluster, ETCD_PATIENCE};

/// One worker's copy of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub holder: usize,
    pub stamp: u64,
    /// Whether it has a sidecar like [`ListedFile::sidecar`].
    pub indexed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedFile {
    /// As the first replica's holder has it.
    pub version: FileVersion,
    pub replicas: Arc<[Replica]>,
    /// Of the replicas' sidecars, the first with the most membership filters.
    pub sidecar: Option<SidecarInfo>,
}

/// Workers that gave no listing, by their position among the holders. They are not asked again.
pub type Away = BTreeMap<usize, Error>;

impl Cluster {
    /// The length of the location's fixed part, and its files: at least one, sorted by path.
    pub async fn list(
        &self,
        location: &str,
        view: &View,
        away: &mut Away,
        stats: &mut Stats,
    ) -> Result<(usize, Vec<ListedFile>)> {
        let listings = self.listings(location, &view.holders, away, stats).await?;
        let prefix = listings.iter().map(|(_, listing)| listing.prefix).max().unwrap_or(0);
        let files = merge(listings, &view.holders, stats)?;
        if let Some(registry) = &self.roster.registry {
            let silent =
                away.iter().filter_map(|(&at, error)| Some((view.holders[at].id()?.to_owned(), error.to_string())));
            for (folder, why) in view.absent.iter().cloned().chain(silent) {
                check_covered(registry, location, &files, &folder, &why)?;
            }
        }
        if files.is_empty() {
            let message = match view.holders.is_empty() {
                true => "no worker is running",
                false => "no such file, or no files there; paths are relative to the data folder",
            };
            return Err(Error::new(ErrorKind::NotFound, message).in_file(location));
        }
        Ok((prefix, files))
    }

    /// Asks every worker, and stores the answers if the location is a table's.
    pub(super) async fn listings(
        &self,
        location: &str,
        holders: &Holders,
        away: &mut Away,
        stats: &mut Stats,
    ) -> Result<Vec<(usize, Listing)>> {
        let asked: Vec<usize> = (0..holders.len()).filter(|at| !away.contains_key(at)).collect();
        let began = self.registry().map(Registry::now);
        let list = |at: usize| async move {
            holders[at].check_if_lost().await?;
            holders[at].holder.list(location).await.inspect_err(|error| holders[at].note(error))
        };
        let answers = join_all(asked.iter().copied().map(list)).await;
        let mut listings = Vec::new();
        for (at, answer) in asked.into_iter().zip(answers) {
            let member = &holders[at];
            match answer {
                Ok((listing, _)) if member.id().is_some() && listing.node.as_deref() != member.id() => {
                    away.insert(at, Error::new(ErrorKind::WorkerLost, format!("another node is at {}", member.name())));
                }
                Ok((listing, cost)) => {
                    stats.add(&cost);
                    listings.push((at, listing));
                }
                Err(error) if member.id().is_some() && error.kind() == ErrorKind::WorkerLost => {
                    tracing::warn!("planning without a worker: {error}");
                    away.insert(at, error);
                }
                Err(error) => return Err(error),
            }
        }
        let Some((registry, began)) = self.registry().zip(began) else { return Ok(listings) };
        let lists = listings.iter().filter_map(|(at, listing)| Some((holders[*at].id()?.to_owned(), paths(listing))));
        if registry.note_lists(location, began, lists.collect())? {
            // They are kept in memory meanwhile, and saved when etcd is back.
            _ = tokio::time::timeout(ETCD_PATIENCE, registry.save_lists()).await;
        }
        Ok(listings)
    }
}

fn paths(listing: &Listing) -> Paths {
    let readable = listing.files.iter().map(|file| &file.path);
    let mut paths: Vec<_> = readable.chain(listing.unreadable.iter().map(|(path, _)| path)).cloned().collect();
    paths.sort();
    paths.into()
}

fn merge(listings: Vec<(usize, Listing)>, holders: &Holders, stats: &mut Stats) -> Result<Vec<ListedFile>> {
    let (mut files, mut unreadable) =
        (BTreeMap::<Arc<str>, (FileVersion, Vec<(Replica, Option<SidecarInfo>)>)>::new(), Vec::new());
    for (holder, listing) in listings {
        unreadable.extend(listing.unreadable.into_iter().map(|(path, error)| (holder, path, error)));
        let mut sidecars = listing.sidecars.into_iter().peekable();
        for (at, version) in listing.files.into_iter().enumerate() {
            let (first, replicas) = files.entry(version.path.clone()).or_insert_with(|| (version.clone(), Vec::new()));
            if (first.size, first.footer_hash) != (version.size, version.footer_hash) {
                let [one, other] = [replicas[0].0.holder, holder].map(|at| holders[at].name());
                let message = format!("the workers at {one} and {other} hold different files by this name");
                return Err(Error::new(ErrorKind::FileChanged, message).in_file(&version.path));
            }
            let sidecar = sidecars.next_if(|(file, _)| *file == at).map(|(_, sidecar)| sidecar);
            replicas.push((Replica { holder, stamp: version.stamp, indexed: false }, sidecar));
        }
    }
    for (holder, path, error) in unreadable {
        if !files.contains_key(&path) {
            return Err(error);
        }
        report_damage(holders[holder].name(), &error, stats);
    }
    Ok(files.into_values().map(|(version, copies)| listed(version, &copies)).collect())
}

fn listed(version: FileVersion, copies: &[(Replica, Option<SidecarInfo>)]) -> ListedFile {
    let sidecars = copies.iter().filter_map(|(_, sidecar)| sidecar.as_ref());
    let sidecar = sidecars.rev().max_by_key(|sidecar| sidecar.lookups.len()).cloned();
    let replica = |(replica, own): &(Replica, Option<SidecarInfo>)| Replica {
        indexed: own.as_ref().zip(sidecar.as_ref()).is_some_and(|(own, best)| own.lookups == best.lookups),
        ..*replica
    };
    ListedFile { version, replicas: copies.iter().map(replica).collect(), sidecar }
}

pub fn report_damage(worker: &str, error: &Error, stats: &mut Stats) {
    tracing::warn!("using another copy than the one at {worker}: {error}");
    *stats.damaged_copies.entry(format!("{} at {worker}", error.file().unwrap_or_default())).or_default() += 1;
}

/// Every file that an absent folder held must have a copy among `files`.
fn check_covered(registry: &Registry, location: &str, files: &[ListedFile], folder: &str, why: &str) -> Result<()> {
    let has_copy = |path: &str| files.binary_search_by(|file| (*file.version.path).cmp(path)).is_ok();
    // A location that names one file can hold no other.
    if has_copy(location) {
        return Ok(());
    }
    let advice = "Start its worker or, if the disk is gone for good, run `pagescan forget`";
    let Some(paths) = registry.last_listed(location, folder)? else {
        let message = format!("the node {folder} is away ({why}), and may hold files here. {advice}");
        return Err(Error::new(ErrorKind::WorkerLost, message).in_file(location));
    };
    let mut missing = paths.iter().filter(|path| !has_copy(path));
    let Some(first) = missing.next() else { return Ok(()) };
    let others = match missing.count() {
        0 => String::new(),
        count => format!(", nor of {count} more"),
    };
    let message = format!("no running worker has a copy{others}. The node {folder} had, and is away ({why}). {advice}");
    Err(Error::new(ErrorKind::WorkerLost, message).in_file(first))
}
