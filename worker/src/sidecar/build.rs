//! Indexes files: a few at a time, and each with its chunks side by side.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use pagescan_shared::holder::Costed;
use pagescan_shared::ids::{ChunkId, LeafId};
use pagescan_shared::sidecar::{FileToIndex, IndexEvent, IndexStream, Indexed};

use super::format;
use super::measure::Measurement;
use super::place::split;
use super::write::{self, Draft, Encoded};
use crate::engine::Engine;
use crate::files::parquet_file::ParquetFile;
use crate::files::store::CLOCK_TICK;
use crate::job::Place;
use crate::pool::cores;
use crate::window::{self, Window};
use crate::{DeviceChoice, Error, ErrorKind, Result, Stats};

/// More would lose more to an interruption, and gain nothing but for tiny files.
const FILES_AT_ONCE: usize = 4;
const UNWRITTEN_BYTES: usize = 256 << 20;
const ASK_FOR_DRAFT_EVERY: Duration = Duration::from_millis(50);
const QUIET_WAITS: u64 = 100;

/// One file's indexing.
struct Build {
    engine: Arc<Engine>,
    /// Or why the CPU does the work.
    gpu: Result<(), &'static str>,
    events: UnboundedSender<IndexEvent>,
    /// The part of the file's size that has not been reported as done.
    bytes_left: u64,
}

enum Finding {
    Current(u64),
    Busy,
    Claimed(Box<Draft>, Arc<ParquetFile>, Vec<LeafId>),
}

/// Files take the engines in turn.
pub fn index_files(engines: Vec<Arc<Engine>>, location: String, files: Vec<FileToIndex>) -> IndexStream {
    let bytes = files.iter().map(|one| one.file.size).fold(0, u64::saturating_add);
    let folders: BTreeSet<String> = files.iter().map(|one| split(&one.file.path).0.to_owned()).collect();
    let (events, received) = mpsc::unbounded();
    let work = async move {
        // A change within the same tick as the last would keep the time that the sidecar records.
        tokio::time::sleep(CLOCK_TICK).await;
        let index = |(at, wanted): (usize, FileToIndex)| {
            let engine = engines[at % engines.len()].clone();
            let gpu = engine.gpu_for(bytes).map(drop);
            let mut build = Build { engine, gpu, events: events.clone(), bytes_left: wanted.file.size };
            async move {
                let outcome = build.run(Arc::new(wanted)).await;
                build.report(u64::MAX, Stats::default());
                _ = build.events.unbounded_send(IndexEvent::Finished(at, outcome));
            }
        };
        stream::iter(files).enumerate().for_each_concurrent(FILES_AT_ONCE * engines.len(), index).await;
        let engine = engines[0].clone();
        let tidy = move || {
            folders.iter().chain([&location]).for_each(|folder| remove_orphans(&engine, folder));
            Ok(None)
        };
        engines[0].metadata_pool.run_in_turn(true, tidy).await.transpose()
    };
    stream::select(received.map(Ok), work.into_stream().filter_map(std::future::ready)).boxed()
}

fn remove_orphans(engine: &Engine, folder: &str) {
    let places = &engine.store.sidecars.places;
    if let Some(sidecars) = places.existing(folder)
        && let Err(error) = write::remove_orphans(&sidecars, &places.data.root().join(folder))
    {
        tracing::warn!(folder, "the sidecars of deleted files could not be removed: {error}");
    }
}

fn unwritable(place: &Path, error: std::io::Error) -> Error {
    let advice = match error.kind() {
        std::io::ErrorKind::InvalidFilename => "give the file a shorter name",
        _ => "--index-dir keeps indexes elsewhere",
    };
    Error::new(ErrorKind::Io, format!("its index cannot be written to {} ({error}); {advice}", place.display()))
}

impl Build {
    fn report(&mut self, bytes: u64, stats: Stats) {
        let bytes = bytes.min(self.bytes_left);
        self.bytes_left -= bytes;
        // If the receiver has gone, this is being dropped too.
        _ = self.events.unbounded_send(IndexEvent::Progress(bytes, stats));
    }

    async fn run(&mut self, wanted: Arc<FileToIndex>) -> Result<Indexed> {
        let path = wanted.file.path.clone();
        self.index(wanted).await.map_err(|error| error.in_file(&path))
    }

    async fn index(&mut self, wanted: Arc<FileToIndex>) -> Result<Indexed> {
        let pool = self.engine.metadata_pool.clone();
        let mut waits = 0;
        let (mut draft, file, lookups, place) = loop {
            let (engine, wanted) = (self.engine.clone(), wanted.clone());
            let ((finding, place), stats) = pool.run_in_turn(true, move || find(&engine, &wanted)).await?;
            self.report(0, stats);
            match finding {
                Finding::Current(bytes) => return Ok(Indexed { written: false, bytes }),
                Finding::Busy => {
                    waits += 1;
                    if waits == QUIET_WAITS {
                        tracing::warn!(index = %place.display(), "waiting for another process that writes this index");
                    }
                    tokio::time::sleep(ASK_FOR_DRAFT_EVERY).await;
                }
                Finding::Claimed(draft, file, lookups) => break (draft, file, lookups, Arc::<Path>::from(place)),
            }
        };

        let leaves = Vec::from_iter(file.footer.leaves());
        let chunks = file
            .footer
            .row_groups()
            .flat_map(move |row_group| leaves.clone().into_iter().map(move |leaf| ChunkId { row_group, leaf }));
        let (engine, gpu, source) = (self.engine.clone(), self.gpu, file.clone());
        let started = stream::iter(chunks).map(move |chunk| {
            let (engine, file, lookup) = (engine.clone(), source.clone(), lookups.contains(&chunk.leaf));
            Ok((0, start(Measurement { engine, file, chunk, lookup }, gpu)))
        });
        let window = Window { running: cores().max(2), bytes: UNWRITTEN_BYTES, slow_start: false };
        let mut measured = window::in_order(started.boxed(), window, |(encoded, _)| encoded.bytes.len()).boxed();
        // A file that is being rewritten looks damaged.
        while let Some((encoded, stats)) =
            measured.try_next().await.or_else(|error| file.check_unchanged().and(Err(error)))?
        {
            let (stored, place) = (file.footer.chunk(encoded.chunk).compressed_size().max(0) as u64, place.clone());
            let add = move || draft.add(&encoded).map(|()| draft).map_err(|error| unwritable(&place, error));
            draft = pool.run(add).await?;
            self.report(stored, stats);
        }
        let publish =
            move || file.check_unchanged().and_then(|()| draft.publish().map_err(|error| unwritable(&place, error)));
        Ok(Indexed { written: true, bytes: pool.run_in_turn(true, publish).await? })
    }
}

/// A new sidecar gets the lookup columns of the one that it replaces, too.
fn find(engine: &Engine, wanted: &FileToIndex) -> Result<Costed<(Finding, PathBuf)>> {
    let (mut stats, sidecars) = (Stats::default(), &engine.store.sidecars);
    let (file, (folder, name)) = (engine.store.get(&wanted.file, &mut stats)?, split(&wanted.file.path));
    let place = sidecars.places.wanted(folder)?.join(name);
    let sample = format::sample(&file.open(&engine.settings)?, &mut stats)?;
    let has_bounds =
        |leaf: &LeafId| file.footer.leaves().any(|own| own == *leaf) && format::kind(&file.footer, *leaf) != 0;
    let mut lookups: Vec<LeafId> = wanted.lookups.iter().copied().filter(has_bounds).collect();
    let mut current = |lookups: &mut Vec<LeafId>| {
        let open = sidecars.open(&file, &mut stats)?;
        let has_all = lookups.iter().all(|leaf| open.sidecar.lookups().contains(leaf));
        lookups.extend(open.sidecar.lookups().iter().filter(|&&leaf| open.reads_alike(leaf)));
        has_all.then(|| open.verify(&mut stats)).flatten()
    };
    let finding = match current(&mut lookups) {
        Some(bytes) => Finding::Current(bytes),
        None => match Draft::claim(&place, &file, sample).map_err(|error| unwritable(&place, error))? {
            None => Finding::Busy,
            // Another writer may have finished in between.
            Some(draft) => match current(&mut lookups) {
                Some(bytes) => Finding::Current(bytes),
                None => Finding::Claimed(Box::new(draft.with_lookups(&lookups)), file.clone(), lookups),
            },
        },
    };
    stats.ignored_indexes.clear();
    Ok(((finding, place), stats))
}

/// If the GPU fails or hangs, the CPU starts afresh.
fn start(job: Measurement, gpu: Result<(), &'static str>) -> BoxFuture<'static, Result<Costed<Encoded>>> {
    let costed = |job: &Measurement, place: Place<'_, '_>| {
        let mut stats = Stats::default();
        job.run(place, &mut stats).map(|encoded| (encoded, stats))
    };
    let (engine, spare) = (job.engine.clone(), job.clone());
    let gpu = match gpu.and(engine.gpu()) {
        Ok(gpu) => gpu,
        Err(reason) => return engine.cpu_pool.run_in_turn(true, move || costed(&job, Place::Cpu(reason))).boxed(),
    };
    let on_a_lane = move || match job.engine.gpu().map(|gpu| gpu.with_lane(|seat| costed(&job, Place::Gpu(seat)))) {
        Ok(Err(_)) if job.engine.settings.device == DeviceChoice::Auto => Ok(Err("the GPU did not start")),
        Ok(outcome) => outcome?.map(Ok),
        Err(reason) => Ok(Err(reason)),
    };
    let on_gpu = gpu.health.unless_lost(gpu.pool.run_in_turn(true, on_a_lane));
    async move {
        match on_gpu.await.unwrap_or_else(|reason| Ok(Err(reason)))? {
            Ok(measured) => Ok(measured),
            Err(reason) => start(spare, Err(reason)).await,
        }
    }
    .boxed()
}
