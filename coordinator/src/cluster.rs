//! The workers, and the metadata that they have reported.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use futures::future::try_join_all;
use pagescan_shared::cache::Cache;
use pagescan_shared::footer::Footer;
use pagescan_shared::holder::{BloomProbe, ChunkIndex, Costed, Holder, IndexRequest};
use pagescan_shared::ids::ChunkId;
use pagescan_shared::stats::Stats;
use pagescan_shared::work::FileVersion;
use pagescan_shared::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::table::{Snapshot, TableFile};

pub type Holders = Arc<[Arc<dyn Holder>]>;

/// Footers and indexes are asked for in calls of this many, to keep messages small.
const CALL_SIZE: usize = 256;

/// One worker's copy of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    pub holder: usize,
    pub stamp: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedFile {
    /// As the first replica's holder has it.
    pub version: FileVersion,
    pub replicas: Arc<[Replica]>,
}

pub struct Cluster {
    pub holders: Holders,
    pub settings: Settings,
    indexes: Cache<(FileVersion, ChunkId, bool), Option<Arc<ChunkIndex>>>,
    /// By location. They hold the footers.
    snapshots: Cache<String, Arc<Snapshot>>,
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.holders.fmt(out)
    }
}

impl Cluster {
    pub fn new(holders: Holders, settings: Settings) -> Self {
        let quarter = settings.metadata_cache / 4;
        Self { holders, settings, indexes: Cache::new(quarter), snapshots: Cache::new(3 * quarter) }
    }

    /// The files at a location as they are now.
    pub async fn snapshot(&self, location: &str, stats: &mut Stats) -> Result<Arc<Snapshot>> {
        let (started, key) = (Instant::now(), location.to_owned());
        let (prefix, files) = self.list(location, stats).await?;
        let earlier = self.snapshots.get(&key);
        let unchanged = earlier.clone().filter(|earlier| earlier.files.iter().map(|file| &file.listed).eq(&files));
        stats.listing_microseconds += started.elapsed().as_micros() as u64;
        if let Some(unchanged) = unchanged {
            return Ok(unchanged);
        }
        let footers = self.footers(&files, earlier.as_ref().map_or(&[], |earlier| &earlier.files), stats).await?;
        let snapshot = Arc::new(Snapshot::new(prefix, files.into_iter().zip(footers))?);
        self.snapshots.insert(key, snapshot.clone(), snapshot.memory_bytes());
        Ok(snapshot)
    }

    /// Asks every worker. There is at least one file, and they are sorted by path.
    pub async fn list(&self, location: &str, stats: &mut Stats) -> Result<(usize, Vec<ListedFile>)> {
        let listings = try_join_all(self.holders.iter().map(|holder| holder.list(location))).await?;
        let (mut prefix, mut files) = (0, BTreeMap::<Arc<str>, (FileVersion, Vec<Replica>)>::new());
        for (holder, (listing, cost)) in listings.into_iter().enumerate() {
            stats.add(&cost);
            prefix = prefix.max(listing.prefix);
            for version in listing.files {
                let (first, replicas) =
                    files.entry(version.path.clone()).or_insert_with(|| (version.clone(), Vec::new()));
                if (first.size, first.footer_hash) != (version.size, version.footer_hash) {
                    let [one, other] =
                        [replicas[0].holder, holder].map(|at| self.holders[at].url().unwrap_or("this process"));
                    let message = format!("the workers at {one} and {other} hold different files by this name");
                    return Err(Error::new(ErrorKind::FileChanged, message).in_file(&version.path));
                }
                replicas.push(Replica { holder, stamp: version.stamp });
            }
        }
        if files.is_empty() {
            let message = "no such file, or no files there; paths are relative to the data folder";
            return Err(Error::new(ErrorKind::NotFound, message).in_file(location));
        }
        Ok((
            prefix,
            files.into_values().map(|(version, replicas)| ListedFile { version, replicas: replicas.into() }).collect(),
        ))
    }

    /// Only files that are not among the `earlier` ones are fetched.
    async fn footers(
        &self,
        files: &[ListedFile],
        earlier: &[TableFile],
        stats: &mut Stats,
    ) -> Result<Vec<Arc<Footer>>> {
        let known = |file: &ListedFile| {
            let at = earlier.binary_search_by(|other| other.listed.version.path.cmp(&file.version.path)).ok()?;
            (earlier[at].listed.version == file.version).then(|| earlier[at].footer.clone())
        };
        let known: Vec<_> = files.iter().map(known).collect();
        let missing: Vec<&ListedFile> =
            files.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(file, _)| file).collect();
        let requests = missing.iter().map(|file| (file.replicas[0].holder, file.version.clone())).collect();
        let fetched =
            self.ask(requests, |holder, versions| async move { holder.footers(versions).await }, stats).await?;
        let parse = |(file, bytes): (&ListedFile, Bytes)| {
            Footer::parse(&bytes).map(Arc::new).map_err(|error| error.in_file(&file.version.path))
        };
        Ok(fill_in(known, missing.into_iter().zip(fetched).map(parse).collect::<Result<_>>()?))
    }

    /// For each hash of each chunk, whether its bloom filter may hold it.
    pub async fn probe(
        &self,
        chunks: Vec<(&ListedFile, ChunkId, Vec<u64>)>,
        stats: &mut Stats,
    ) -> Result<Vec<Vec<bool>>> {
        let probe = |(file, chunk, hashes): (&ListedFile, _, _)| {
            (file.replicas[0].holder, BloomProbe { file: file.version.clone(), chunk, hashes })
        };
        let requests = chunks.into_iter().map(probe).collect();
        self.ask(requests, |holder, probes| async move { holder.probe(probes).await }, stats).await
    }

    /// The page indexes of these chunks, where they have one. Column indexes come only with `bounds`.
    pub async fn indexes(
        &self,
        chunks: &[(&ListedFile, ChunkId)],
        bounds: bool,
        stats: &mut Stats,
    ) -> Result<Vec<Option<Arc<ChunkIndex>>>> {
        let key = |&(file, chunk): &(&ListedFile, ChunkId), bounds| (file.version.clone(), chunk, bounds);
        let cached = |chunk| self.indexes.get(&key(chunk, true)).or_else(|| self.indexes.get(&key(chunk, bounds)));
        let known: Vec<_> = chunks.iter().map(cached).collect();
        let missing: Vec<_> =
            chunks.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(chunk, _)| chunk).collect();
        let requests = missing.iter().map(|(file, chunk)| {
            (file.replicas[0].holder, IndexRequest { file: file.version.clone(), chunk: *chunk, bounds })
        });
        let requests = requests.collect();
        let fetched =
            self.ask(requests, |holder, requests| async move { holder.indexes(requests).await }, stats).await?;
        let remember = |(chunk, index): (_, Option<ChunkIndex>)| {
            let (bytes, index) = (index.as_ref().map_or(0, ChunkIndex::memory_bytes), index.map(Arc::new));
            self.indexes.insert(key(chunk, bounds), index.clone(), bytes);
            index
        };
        Ok(fill_in(known, missing.into_iter().zip(fetched).map(remember).collect()))
    }

    /// Sends each request to its holder, in batches and in parallel. Answers are in the requests' order.
    async fn ask<Request: Clone, Answer, Call: Future<Output = Result<Costed<Vec<Answer>>>>>(
        &self,
        requests: Vec<(usize, Request)>,
        call: impl Fn(Arc<dyn Holder>, Vec<Request>) -> Call,
        stats: &mut Stats,
    ) -> Result<Vec<Answer>> {
        let mut order: Vec<usize> = (0..requests.len()).collect();
        order.sort_by_key(|&at| requests[at].0);
        let mut calls = Vec::new();
        for batch in
            order.chunk_by(|&left, &right| requests[left].0 == requests[right].0).flat_map(|own| own.chunks(CALL_SIZE))
        {
            calls.push(call(
                self.holders[requests[batch[0]].0].clone(),
                batch.iter().map(|&at| requests[at].1.clone()).collect(),
            ));
        }
        let mut answers = Vec::with_capacity(order.len());
        for (batch, cost) in try_join_all(calls).await? {
            answers.extend(batch);
            stats.add(&cost);
        }
        if answers.len() != order.len() {
            return Err(Error::internal("a worker answered only some of a call's requests"));
        }
        let mut answers: Vec<_> = order.into_iter().zip(answers).collect();
        answers.sort_by_key(|(at, _)| *at);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }
}

/// Puts `fetched`, in order, where `known` has holes.
fn fill_in<T>(known: Vec<Option<T>>, fetched: Vec<T>) -> Vec<T> {
    let mut fetched = fetched.into_iter();
    known.into_iter().filter_map(|known| known.or_else(|| fetched.next())).collect()
}
