//! Footers, indexes and filters, from any holder of their file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use pagescan_error::{Error, ErrorKind, Result};
use pagescan_format::footer::Footer;
use pagescan_format::ids::ChunkId;
use pagescan_format::page::chunk::ChunkIndex;
use pagescan_format::rows::RowRanges;
use pagescan_protocol::api::{Costed, FilterKind, IndexRequest, Probe, WorkerApi};
use pagescan_protocol::stats::Stats;
use pagescan_protocol::work::FileVersion;

use super::{Cluster, Holders, ListedFile};
use crate::table::TableFile;

/// Footers and indexes are asked for in calls of this many, to keep messages small.
const CALL_SIZE: usize = 256;

impl Cluster {
    /// Only footers that are not among the `earlier` ones are fetched.
    pub(super) async fn footers(
        &self,
        holders: &Holders,
        files: &[ListedFile],
        earlier: &[TableFile],
        stats: &mut Stats,
    ) -> Result<Vec<Arc<Footer>>> {
        let known = |ListedFile { version, .. }: &ListedFile| {
            let at = earlier.binary_search_by(|other| other.listed.version.path.cmp(&version.path)).ok()?;
            let was = &earlier[at].listed.version;
            ((was.size, was.footer_hash) == (version.size, version.footer_hash)).then(|| earlier[at].footer.clone())
        };
        let known: Vec<_> = files.iter().map(known).collect();
        let missing: Vec<&ListedFile> =
            files.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(file, _)| file).collect();
        let call = |holder: Arc<dyn WorkerApi>, versions| async move { holder.footers(versions).await };
        let fetched = self.ask(holders, &missing, |_, file| file, call, stats).await?;
        let parse = |(file, bytes): (&ListedFile, Bytes)| {
            Footer::parse(&bytes).map(Arc::new).map_err(|error| error.in_file(&file.version.path))
        };
        Ok(fill_in(known, missing.into_iter().zip(fetched).map(parse).collect::<Result<_>>()?))
    }

    /// For each hash of each chunk, the rows that may hold it.
    pub async fn probe(
        &self,
        holders: &Holders,
        chunks: Vec<(&ListedFile, ChunkId, FilterKind, Vec<u64>)>,
        stats: &mut Stats,
    ) -> Result<Vec<Vec<RowRanges>>> {
        let files: Vec<&ListedFile> = chunks.iter().map(|chunk| chunk.0).collect();
        let probe = |at: usize, file| {
            let (_, chunk, filter, hashes) = chunks[at].clone();
            Probe { file, chunk, filter, hashes }
        };
        self.ask(holders, &files, probe, |holder, probes| async move { holder.probe(probes).await }, stats).await
    }

    /// The page indexes of these chunks, where they have one. Bounds come only with `bounds`.
    pub async fn indexes(
        &self,
        holders: &Holders,
        chunks: &[(&ListedFile, ChunkId)],
        bounds: bool,
        stats: &mut Stats,
    ) -> Result<Vec<Option<Arc<ChunkIndex>>>> {
        let key = |&(file, chunk): &(&ListedFile, ChunkId), bounds| {
            (file.version.clone(), file.sidecar.as_ref().map(|sidecar| sidecar.stamp), chunk, bounds)
        };
        let cached = |chunk| self.indexes.get(&key(chunk, true)).or_else(|| self.indexes.get(&key(chunk, bounds)));
        let known: Vec<_> = chunks.iter().map(cached).collect();
        let missing: Vec<_> =
            chunks.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(chunk, _)| chunk).collect();
        let files: Vec<&ListedFile> = missing.iter().map(|chunk| chunk.0).collect();
        let request = |at: usize, file| IndexRequest { file, chunk: missing[at].1, bounds };
        let call = |holder: Arc<dyn WorkerApi>, requests| async move { holder.indexes(requests).await };
        let fetched = self.ask(holders, &files, request, call, stats).await?;
        let remember = |(chunk, index): (_, Option<ChunkIndex>)| {
            let (bytes, index) = (index.as_ref().map_or(0, ChunkIndex::memory_bytes), index.map(Arc::new));
            self.indexes.insert(key(chunk, bounds), index.clone(), bytes);
            index
        };
        Ok(fill_in(known, missing.into_iter().zip(fetched).map(remember).collect()))
    }

    /// Sends a request about each of `files` to its first holder that answers, in batches and in parallel. Those with
    /// its sidecar come first.
    async fn ask<Request, Answer, Call: Future<Output = Result<Costed<Vec<Answer>>>>>(
        &self,
        holders: &Holders,
        files: &[&ListedFile],
        request: impl Fn(usize, FileVersion) -> Request,
        call: impl Fn(Arc<dyn WorkerApi>, Vec<Request>) -> Call,
        stats: &mut Stats,
    ) -> Result<Vec<Answer>> {
        let mut answers: Vec<Option<Answer>> = files.iter().map(|_| None).collect();
        let (mut failed, mut failure) = (BTreeSet::new(), Error::internal("a file has no holder"));
        loop {
            let mut by_holder = BTreeMap::<usize, Vec<(usize, u64)>>::new();
            for (at, file) in files.iter().enumerate().filter(|&(at, _)| answers[at].is_none()) {
                let replica = file.replicas.iter().filter(|replica| !failed.contains(&replica.holder));
                let replica = replica.min_by_key(|replica| (holders[replica.holder].is_lost(), !replica.indexed));
                let replica = replica.ok_or_else(|| failure.clone().in_file(&file.version.path))?;
                by_holder.entry(replica.holder).or_default().push((at, replica.stamp));
            }
            if by_holder.is_empty() {
                return Ok(answers.into_iter().flatten().collect());
            }
            let (mut batches, mut calls) = (Vec::new(), Vec::new());
            for (&holder, own) in &by_holder {
                for batch in own.chunks(CALL_SIZE) {
                    let requests = batch
                        .iter()
                        .map(|&(at, stamp)| request(at, FileVersion { stamp, ..files[at].version.clone() }));
                    calls.push(call(holders[holder].holder.clone(), requests.collect()));
                    batches.push((holder, batch));
                }
            }
            let outcomes = join_all(calls).await;
            for ((holder, batch), outcome) in batches.into_iter().zip(outcomes) {
                match outcome {
                    Ok((answered, cost)) if answered.len() == batch.len() => {
                        batch.iter().zip(answered).for_each(|(&(at, _), answer)| answers[at] = Some(answer));
                        stats.add(&cost);
                    }
                    Ok(_) => return Err(Error::internal("a worker answered only some of a call's requests")),
                    Err(error)
                        if self.settings.retries
                            && (error.kind() == ErrorKind::WorkerLost || error.blames_the_copy()) =>
                    {
                        holders[holder].note(&error);
                        failed.insert(holder);
                        failure = error;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
}

/// Puts `fetched`, in order, where `known` has holes.
fn fill_in<T>(known: Vec<Option<T>>, fetched: Vec<T>) -> Vec<T> {
    let mut fetched = fetched.into_iter();
    known.into_iter().filter_map(|known| known.or_else(|| fetched.next())).collect()
}
