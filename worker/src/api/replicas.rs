//! Whether two workers' files are replicas of one file. Equal sizes and footers do not prove it, so each version
//! of a file that several workers have is read whole, once, for a digest.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pagescan_format::cache::Cache;
use pagescan_format::ids::{ByteRange, ChunkId};
use pagescan_protocol::work::FileVersion;
use tokio::sync::Mutex;
use twox_hash::XxHash64;

use crate::scan::{PageRead, Pipeline};
use crate::storage::CLOCK_TICK;
use crate::{Error, ErrorKind, PageRequest, Result, Stats};

/// A digest depends on this, and digests are stored.
const BLOCK_BYTES: u64 = 1 << 20;
const FILES_AT_ONCE: usize = 8;
/// Room for four million files.
const DIGEST_MEMORY: usize = 64 << 20;
const VERDICT_MEMORY: usize = 4 << 20;

/// Everything here is by a file's stamp.
pub struct Digests {
    digests: Cache<u64, u64>,
    /// Whether all of a file's pages decode.
    verdicts: Cache<u64, Result<()>>,
    /// A file is read under one of these, so queries that ask at the same time share the work.
    locks: [Mutex<()>; FILES_AT_ONCE],
}

impl Default for Digests {
    fn default() -> Self {
        Self { digests: Cache::new(DIGEST_MEMORY), verdicts: Cache::new(VERDICT_MEMORY), locks: Default::default() }
    }
}

fn read_whole(pipeline: &Pipeline, version: &FileVersion) -> Result<u64> {
    let mut stats = Stats::default();
    let file = pipeline.metadata.get(version, &mut stats)?;
    let (open, mut digest) = (file.open(pipeline.storage())?, 0);
    for offset in (0..version.size).step_by(BLOCK_BYTES as usize) {
        let block = ByteRange { offset, length: BLOCK_BYTES.min(version.size - offset) };
        digest = XxHash64::oneshot(digest, &open.read_metadata(block, &mut stats)?);
    }
    file.check_unchanged(pipeline.storage()).map(|()| digest)
}

async fn decode_chunk(pipeline: &Arc<Pipeline>, version: &FileVersion, chunk: ChunkId) -> Result<()> {
    let (own, version) = (pipeline.clone(), version.clone());
    let select = move || {
        let mut stats = Stats::default();
        let file = own.metadata.get(&version, &mut stats)?;
        let pages = own.metadata.locate(&file, &[chunk], &mut stats)?[0].map.pages.len() as u32;
        let (column, row_group) = (file.footer.leaf(chunk.leaf).path().string(), chunk.row_group.0);
        let file = version.path.to_string();
        PageRead::new(&own, &PageRequest { file, column, row_group, page_ids: (0..pages).collect() })
    };
    let (_, events) = pipeline.metadata_pool.run(select).await?.stream(pipeline.clone(), None);
    events.try_for_each(|_| async { Ok(()) }).await
}

async fn decode_whole(pipeline: &Arc<Pipeline>, version: &FileVersion) -> Result<()> {
    let (own, wanted) = (pipeline.clone(), version.clone());
    let file = pipeline.metadata_pool.run(move || own.metadata.get(&wanted, &mut Stats::default())).await?;
    let in_group = |row_group| file.footer.leaves().map(move |leaf| ChunkId { row_group, leaf });
    for chunk in Vec::from_iter(file.footer.row_groups().flat_map(in_group)) {
        match decode_chunk(pipeline, version, chunk).await {
            Err(error) if error.blames_the_copy() || error.kind() == ErrorKind::FileChanged => return Err(error),
            // A column that cannot be read in any copy says nothing against this one.
            _ => {}
        }
    }
    Ok(())
}

impl Digests {
    /// By position, for those that have been read.
    pub fn known(&self, files: &[FileVersion]) -> Vec<(usize, u64)> {
        files.iter().enumerate().filter_map(|(at, file)| Some((at, self.digest(file.stamp)?))).collect()
    }

    fn digest(&self, stamp: u64) -> Option<u64> {
        self.digests.get(&stamp)
    }

    pub fn remember(&self, stamp: u64, digest: u64) {
        self.digests.insert(stamp, digest, 0);
    }

    /// See [`pagescan_protocol::api::WorkerApi::examine`].
    pub async fn examine(
        self: Arc<Self>,
        pipeline: Arc<Pipeline>,
        files: Vec<FileVersion>,
        decode: bool,
    ) -> Vec<Result<u64>> {
        if files.iter().any(|file| self.digest(file.stamp).is_none()) {
            tracing::info!(files = files.len(), "reading files whole, to compare them with their copies");
            // A change within the same tick as the last would keep the stamp.
            tokio::time::sleep(CLOCK_TICK).await;
        }
        // A task of its own finishes a file even if the query has gone, so that the next one starts further on.
        let one = |file| {
            let task = tokio::spawn(self.clone().examine_one(pipeline.clone(), file, decode));
            async { task.await? }
        };
        stream::iter(files).map(one).buffered(2 * FILES_AT_ONCE).collect().await
    }

    async fn examine_one(self: Arc<Self>, pipeline: Arc<Pipeline>, file: FileVersion, decode: bool) -> Result<u64> {
        let (stamp, path) = (file.stamp, file.path.clone());
        let named = |error: Error| error.in_file(&path);
        let known = || {
            let verdict = if decode { self.verdicts.get(&stamp)? } else { Ok(()) };
            self.digest(stamp).map(|digest| verdict.map(|()| digest))
        };
        if let Some(known) = known() {
            return known;
        }
        let _lock = self.locks[stamp as usize % FILES_AT_ONCE].lock().await;
        if self.digest(stamp).is_none() {
            let (pipeline, file) = (pipeline.clone(), file.clone());
            self.remember(
                stamp,
                tokio::task::spawn_blocking(move || read_whole(&pipeline, &file)).await?.map_err(named)?,
            );
        }
        if decode && self.verdicts.get(&stamp).is_none() {
            match decode_whole(&pipeline, &file).await.map_err(named) {
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                verdict => self.verdicts.insert(stamp, verdict, path.len() + 256),
            }
        }
        known().unwrap_or_else(|| Err(Error::internal("a digest was dropped as soon as it was made")))
    }
}
