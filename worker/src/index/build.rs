//! Indexes files: a few at a time, and each with its chunks side by side.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use pagescan_format::ids::ChunkId;
use pagescan_protocol::api::Costed;
use pagescan_protocol::indexing::{FileToIndex, IndexEvent, IndexStream, Indexed};

use super::claim::{Finding, Recipe, find, unwritable};
use super::measure::Measurement;
use crate::metadata::cache::CLOCK_TICK;
use crate::metadata::sidecar::open::OpenSidecar;
use crate::runtime::pool::cores;
use crate::runtime::window;
use crate::runtime::window::Window;
use crate::scan::compiled::Place;
use crate::scan::pipeline::Engine;
use crate::storage::local::draft::Encoded;
use crate::storage::local::orphans;
use crate::storage::local::sidecar_paths::split;
use crate::{DeviceChoice, Result, Stats};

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

/// One chunk's indexing.
#[derive(Clone)]
struct Step {
    engine: Arc<Engine>,
    recipe: Arc<Recipe>,
    chunk: ChunkId,
}

/// A chunk's part, and whether the earlier sidecar had just the same.
type Done = Costed<(Encoded, bool)>;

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
            orphans::remove(&engine.store.sidecars.places, &location, &folders);
            Ok(None)
        };
        engines[0].metadata_pool.run_in_turn(true, tidy).await.transpose()
    };
    stream::select(received.map(Ok), work.into_stream().filter_map(std::future::ready)).boxed()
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
        let (mut draft, recipe, place) = loop {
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
                Finding::Claimed(draft, recipe) => break (draft, recipe, Arc::<Path>::from(place)),
            }
        };

        let file = recipe.file.clone();
        let mut written = recipe.earlier.as_ref().is_none_or(|earlier| earlier.flaw().is_some());
        let leaves = Vec::from_iter(file.footer.leaves());
        let chunks = file
            .footer
            .row_groups()
            .flat_map(move |row_group| leaves.clone().into_iter().map(move |leaf| ChunkId { row_group, leaf }));
        let (engine, gpu) = (self.engine.clone(), self.gpu);
        let step = move |chunk| Step { engine: engine.clone(), recipe: recipe.clone(), chunk };
        let started = stream::iter(chunks).map(move |chunk| Ok((0, step(chunk).run(gpu))));
        let window = Window { running: cores().max(2), bytes: UNWRITTEN_BYTES, slow_start: false };
        let mut measured =
            window::in_order(started.boxed(), window, |((encoded, _), _): &Done| encoded.bytes.len()).boxed();
        // A file that is being rewritten looks damaged.
        while let Some(((encoded, is_same), stats)) =
            measured.try_next().await.or_else(|error| file.check_unchanged().and(Err(error)))?
        {
            let (stored, place) = (file.footer.chunk(encoded.chunk).compressed_size().max(0) as u64, place.clone());
            let add = move || draft.add(&encoded).map(|()| draft).map_err(|error| unwritable(&place, error));
            draft = pool.run(add).await?;
            written |= !is_same;
            self.report(stored, stats);
        }
        let publish =
            move || file.check_unchanged().and_then(|()| draft.publish().map_err(|error| unwritable(&place, error)));
        Ok(Indexed { written, bytes: pool.run_in_turn(true, publish).await? })
    }
}

impl Step {
    fn lookup(&self) -> bool {
        self.recipe.lookups.contains(&self.chunk.leaf)
    }

    fn earlier(&self) -> Option<OpenSidecar<'_>> {
        OpenSidecar::new(self.recipe.earlier.clone()?, &self.recipe.file, &self.engine.settings)
    }

    /// A chunk that is as it was is only hashed.
    async fn run(self, gpu: Result<(), &'static str>) -> Result<Done> {
        let mut stats = Stats::default();
        if self.recipe.earlier.is_some() {
            let step = self.clone();
            let reuse = move || {
                let reused = step.earlier().and_then(|earlier| earlier.reusable(step.chunk, step.lookup(), &mut stats));
                Ok((reused, stats))
            };
            match self.engine.cpu_pool.run_in_turn(true, reuse).await? {
                (Some(encoded), cost) => return Ok(((encoded, true), cost)),
                (None, cost) => stats = cost,
            }
        }
        let (done, cost) = start(self, gpu).await?;
        stats.add(&cost);
        Ok((done, stats))
    }

    fn measure(&self, place: Place<'_, '_>) -> Result<Done> {
        let (file, engine, mut stats) = (&self.recipe.file, &*self.engine, Stats::default());
        let measurement = Measurement {
            file,
            settings: &engine.settings,
            engine: Some(engine),
            chunk: self.chunk,
            lookup: self.lookup(),
        };
        let encoded = measurement.run_and_hash(place, &mut stats)?;
        let is_same = self.earlier().is_some_and(|earlier| earlier.holds(&encoded, &mut stats));
        Ok(((encoded, is_same), stats))
    }
}

/// If the GPU fails or hangs, the CPU starts afresh.
fn start(job: Step, gpu: Result<(), &'static str>) -> BoxFuture<'static, Result<Done>> {
    let (engine, spare) = (job.engine.clone(), job.clone());
    let gpu = match gpu.and(engine.gpu()) {
        Ok(gpu) => gpu,
        Err(reason) => return engine.cpu_pool.run_in_turn(true, move || job.measure(Place::Cpu(reason))).boxed(),
    };
    let on_a_lane = move || match job.engine.gpu().map(|gpu| gpu.with_lane(|seat| job.measure(Place::Gpu(seat)))) {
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
