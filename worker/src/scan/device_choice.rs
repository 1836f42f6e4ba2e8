//! Whether work goes to a GPU at all. This is what `--device auto` decides.
//!
//! A GPU wins on throughput and loses on latency, so the choice rests on how many stored bytes the work is expected to
//! read. Work that does go there may still leave columns or pages to the CPU, each with its [`CpuReason`].

use std::sync::atomic::Ordering::Relaxed;

use pagescan_protocol::priority::SMALL_BYTES;
use pagescan_protocol::work::{Output, ScanRequest};

use super::phases::has_second_phase;
use crate::gpu::Gpu;
use crate::task::CpuReason;
use crate::{DeviceChoice, Error, ErrorKind, Result, Settings};

/// Under `auto`, less than this many stored bytes stay on the CPU.
const WORTH_A_GPU: u64 = 64 << 20;
/// The same while the GPU has yet to start, which takes about a second.
const WORTH_STARTING_A_GPU: u64 = 2 << 30;
/// A filter is narrow if the rows that it picks are this many times as large as what it looks at. Either it
/// leaves few of their pages, or sending them takes longer than decoding them anywhere.
const NARROW: u64 = 64;
/// From this many stored bytes, a GPU is faster for a scattered scan.
const MIN_SCATTERED: u64 = 12 << 20;
const MAX_SCATTERED: u64 = 64 << 20;
/// For each column of a unit, on average. With more, a second phase saves many bytes.
const SCATTERED_PAGES: usize = 2;

/// What a scan is expected to be like, before any of it is read.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    /// About how many stored bytes the whole scan will read on this pipeline.
    pub bytes: u64,
    /// The same, if every row passes the filter.
    pub most_bytes: u64,
    /// Whether little will be read but the filter's pages.
    pub narrow: bool,
    /// See [`is_scattered`].
    pub scattered: bool,
    /// Whether the GPU has all its data and its kernel already, and so is faster for any amount of work.
    pub cached: bool,
}

impl Workload {
    /// For work that reads all of this many stored bytes.
    pub fn of_bytes(bytes: u64) -> Self {
        Self { bytes, most_bytes: bytes, narrow: false, scattered: false, cached: false }
    }

    pub fn of_request(request: &ScanRequest, gpu: Option<&Gpu>) -> Self {
        let bytes = request.units.iter().map(|unit| unit.bytes).fold(0, u64::saturating_add);
        let filter_bytes = request.units.iter().map(|unit| unit.filter_bytes).fold(0, u64::saturating_add);
        let [bytes, filter_bytes] = [bytes, filter_bytes].map(|bytes| bytes.saturating_mul(request.requests_left));
        let narrow = filter_bytes <= bytes / NARROW
            && matches!(request.spec.output, Output::Rows(_))
            && has_second_phase(&request.spec);
        let scattered = gpu.is_some_and(Gpu::is_started) && is_scattered(request, bytes);
        Self { bytes: if narrow { filter_bytes } else { bytes }, most_bytes: bytes, narrow, scattered, cached: false }
    }

    pub fn is_small(&self) -> bool {
        self.most_bytes <= SMALL_BYTES
    }
}

/// Whether indexes have led to a page or two of each column, in many row groups. A second phase could then skip few, and
/// a GPU's time goes on waiting for single pages. So it takes all at once, in one phase and on every lane.
fn is_scattered(request: &ScanRequest, bytes: u64) -> bool {
    let leaves = || request.units.iter().flat_map(|unit| &unit.pages);
    (MIN_SCATTERED..=MAX_SCATTERED).contains(&bytes)
        && !request.slow_start
        && request.units.iter().all(|unit| !unit.pages.is_empty())
        && leaves().map(|(_, pages)| pages.len()).sum::<usize>() <= SCATTERED_PAGES * leaves().count()
}

/// Whether a pipeline's GPU should take this work.
pub fn use_gpu(choice: DeviceChoice, gpu: &Gpu, workload: Workload) -> Result<(), CpuReason> {
    let to_start = WORTH_STARTING_A_GPU.saturating_sub(gpu.missed_bytes.load(Relaxed));
    let enough = if gpu.is_started() { WORTH_A_GPU } else { to_start.max(WORTH_A_GPU) };
    if choice == DeviceChoice::Auto && !workload.scattered && !workload.cached && workload.bytes < enough {
        Err(CpuReason::TooLittleWork)
    } else {
        Ok(())
    }
}

/// Counts one of a scan's last `requests_left` requests towards starting a GPU that has a cache. Otherwise a session
/// could scan the same gigabyte on the CPU all day, and never have it cached.
pub fn count_towards_start(gpu: &Gpu, workload: Workload, requests_left: u64) {
    if gpu.cache.is_some() && !gpu.is_started() && workload.bytes >= WORTH_A_GPU {
        gpu.missed_bytes.fetch_add((workload.bytes / requests_left.max(1)).min(WORTH_STARTING_A_GPU), Relaxed);
    }
}

/// A new pipeline's GPU, or why it has none. That is an error only if the settings demand one, or something that it lacks.
pub fn find_gpu(settings: &Settings, find: impl FnOnce(&Settings) -> Result<Gpu>) -> Result<Result<Gpu, CpuReason>> {
    Ok(match settings.device {
        DeviceChoice::Cpu => Err(CpuReason::DeviceIsCpu),
        DeviceChoice::Auto => match find(settings) {
            Err(error) if error.kind() == ErrorKind::Device => {
                tracing::info!("decoding on the CPU: {error}");
                Err(CpuReason::NoUsableGpu)
            }
            found => Ok(found?),
        },
        DeviceChoice::Gpu => {
            let started = find(settings).and_then(|gpu| gpu.device().map(drop).map(|()| gpu));
            let advice = "`pagescan doctor` shows what is missing, and --device cpu needs none of it";
            Ok(started.map_err(|error| Error::new(ErrorKind::Device, format!("no usable GPU: {error}. {advice}")))?)
        }
    })
}
