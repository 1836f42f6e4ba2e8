//! Whether two workers' files are copies of each other. Equal sizes and footers do not prove it, so each version
//! of a file that several workers have is read whole, once, for a digest.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use pagescan_format::cache::Cache;
use pagescan_format::ids::{ByteRange, ChunkId};
use pagescan_protocol::work::FileVersion;
use tokio::sync::Mutex;
use twox_hash::XxHash64;

use super::reader::Selected;
use crate::metadata::cache::CLOCK_TICK;
use crate::scan::pipeline::Engine;
use crate::{Error, ErrorKind, PageRequest, Result, Stats};

/// A digest depends on this, and digests are stored.
const BLOCK_BYTES: u64 = 1 << 20;
const FILES_AT_ONCE: usize = 8;
/// Room for four million files.
const DIGEST_MEMORY: usize = 64 << 20;
const VERDICT_MEMORY: usize = 4 << 20;

/// Everything here is by a file's stamp.
pub struct Copies {
    digests: Cache<u64, u64>,
    /// Whether all of a file's pages decode.
    verdicts: Cache<u64, Result<()>>,
    /// A file is read under one of these, so queries that ask at the same time share the work.
    turns: [Mutex<()>; FILES_AT_ONCE],
}

impl Default for Copies {
    fn default() -> Self {
        Self { digests: Cache::new(DIGEST_MEMORY), verdicts: Cache::new(VERDICT_MEMORY), turns: Default::default() }
    }
}

fn read_whole(engine: &Engine, version: &FileVersion) -> Result<u64> {
    let mut stats = Stats::default();
    let file = engine.store.get(version, &mut stats)?;
    let (open, mut digest) = (file.open(&engine.settings)?, 0);
    for offset in (0..version.size).step_by(BLOCK_BYTES as usize) {
        let block = ByteRange { offset, length: BLOCK_BYTES.min(version.size - offset) };
        digest = XxHash64::oneshot(digest, &open.read_metadata(block, &mut stats)?);
    }
    file.check_unchanged().map(|()| digest)
}

async fn decode_chunk(engine: &Arc<Engine>, version: &FileVersion, chunk: ChunkId) -> Result<()> {
    let (own, version) = (engine.clone(), version.clone());
    let select = move || {
        let mut stats = Stats::default();
        let file = own.store.get(&version, &mut stats)?;
        let pages = own.store.chunks(&file, &[chunk], &mut stats)?[0].map.pages.len() as u32;
        let (column, row_group) = (file.footer.leaf(chunk.leaf).path().string(), chunk.row_group.0);
        let file = version.path.to_string();
        Selected::new(&own, &PageRequest { file, column, row_group, page_ids: (0..pages).collect() })
    };
    let (_, events) = engine.metadata_pool.run(select).await?.stream(engine.clone());
    events.try_for_each(|_| async { Ok(()) }).await
}

async fn decode_whole(engine: &Arc<Engine>, version: &FileVersion) -> Result<()> {
    let (own, wanted) = (engine.clone(), version.clone());
    let file = engine.metadata_pool.run(move || own.store.get(&wanted, &mut Stats::default())).await?;
    let in_group = |row_group| file.footer.leaves().map(move |leaf| ChunkId { row_group, leaf });
    for chunk in Vec::from_iter(file.footer.row_groups().flat_map(in_group)) {
        match decode_chunk(engine, version, chunk).await {
            Err(error) if error.blames_the_copy() || error.kind() == ErrorKind::FileChanged => return Err(error),
            // A column that cannot be read in any copy says nothing against this one.
            _ => {}
        }
    }
    Ok(())
}

impl Copies {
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
        engine: Arc<Engine>,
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
            let task = tokio::spawn(self.clone().examine_one(engine.clone(), file, decode));
            async { task.await? }
        };
        stream::iter(files).map(one).buffered(2 * FILES_AT_ONCE).collect().await
    }

    async fn examine_one(self: Arc<Self>, engine: Arc<Engine>, file: FileVersion, decode: bool) -> Result<u64> {
        let (stamp, path) = (file.stamp, file.path.clone());
        let named = |error: Error| error.in_file(&path);
        let known = || {
            let verdict = if decode { self.verdicts.get(&stamp)? } else { Ok(()) };
            self.digest(stamp).map(|digest| verdict.map(|()| digest))
        };
        if let Some(known) = known() {
            return known;
        }
        let _turn = self.turns[stamp as usize % FILES_AT_ONCE].lock().await;
        if self.digest(stamp).is_none() {
            let (engine, file) = (engine.clone(), file.clone());
            self.remember(
                stamp,
                tokio::task::spawn_blocking(move || read_whole(&engine, &file)).await?.map_err(named)?,
            );
        }
        if decode && self.verdicts.get(&stamp).is_none() {
            match decode_whole(&engine, &file).await.map_err(named) {
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                verdict => self.verdicts.insert(stamp, verdict, path.len() + 256),
            }
        }
        known().unwrap_or_else(|| Err(Error::internal("a digest was dropped as soon as it was made")))
    }
}
