//! Work on its way to a stream, held back so that it goes in few copies, all ahead of its kernels.
//!
//! A small copy between two kernels would wait its turn on a bus that other lanes keep full. Copies only
//! ever fill fresh memory, so they may overtake kernels.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::{Function, Stream};
use crate::Result;
use crate::abi::Ptr;

/// What the device did, and when, by the host's clock.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub name: &'static str,
    pub start: Instant,
    pub end: Instant,
}

/// Runs while a lane waits for its device.
#[derive(Debug, Clone, Default)]
pub struct WaitClock(Arc<Mutex<Option<Instant>>>);

impl WaitClock {
    pub fn waited(&self) -> Duration {
        self.0.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(crate) fn during<T>(&self, wait: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(Instant::now());
        let outcome = wait();
        *self.0.lock() = None;
        outcome
    }
}

pub(crate) struct Launch {
    pub name: &'static str,
    pub function: Function,
    pub blocks: u32,
    pub args: Vec<u64>,
}

/// From an offset in the pinned memory.
struct Upload {
    from: usize,
    to: Ptr,
    bytes: usize,
}

pub(crate) struct Queue {
    pub stream: Box<dyn Stream>,
    pub clock: WaitClock,
    upload: Option<Upload>,
    launches: Vec<Launch>,
    busy: bool,
    pub spins: bool,
    /// While timing, what lies between each pair of the stream's stamps.
    timed: Option<Vec<&'static str>>,
}

impl Queue {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            clock: WaitClock::default(),
            upload: None,
            launches: Vec::new(),
            busy: false,
            spins: false,
            timed: None,
        }
    }

    /// Drops what is held back, and waits for the rest.
    pub fn reset(&mut self) -> Result<()> {
        self.upload = None;
        self.launches.clear();
        self.wait()
    }

    /// Extends the last copy if this one follows it at both ends, once that is padded to `alignment`.
    ///
    /// # Safety
    /// As [`Stream::upload`], and such padding is the caller's to overwrite.
    pub unsafe fn upload(&mut self, to: Ptr, from: usize, bytes: usize, alignment: usize) -> Result<()> {
        if let Some(last) = &mut self.upload {
            let padded = last.bytes.next_multiple_of(alignment);
            if (last.from + padded, last.to.plus(padded)) == (from, to) {
                last.bytes = padded + bytes;
                return Ok(());
            }
        }
        self.send_upload()?;
        self.upload = Some(Upload { from, to, bytes });
        Ok(())
    }

    pub fn held_bytes(&self) -> usize {
        self.upload.as_ref().map_or(0, |upload| upload.bytes)
    }

    pub fn send_upload(&mut self) -> Result<()> {
        let Some(Upload { from, to, bytes }) = self.upload.take() else { return Ok(()) };
        // SAFETY: the promise made to `upload`.
        self.send("upload", |stream| unsafe {
            stream.upload(to, std::slice::from_raw_parts(stream.pinned().add(from), bytes))
        })
    }

    /// # Safety
    /// As [`Stream::launch`], until the next wait or reset.
    pub unsafe fn push(&mut self, launch: Launch) {
        self.launches.push(launch);
    }

    pub fn send_all(&mut self) -> Result<()> {
        self.send_upload()?;
        for Launch { name, function, blocks, args } in std::mem::take(&mut self.launches) {
            // SAFETY: the promise made to `push`.
            self.send(name, |stream| unsafe { stream.launch(function, blocks, args.as_ptr().cast()) })?;
        }
        Ok(())
    }

    pub fn send(&mut self, name: &'static str, work: impl FnOnce(&dyn Stream) -> Result<()>) -> Result<()> {
        self.busy = true;
        let Some(timed) = &mut self.timed else { return self.clock.during(|| work(&*self.stream)) };
        timed.push(name);
        self.stream.stamp()?;
        self.clock.during(|| work(&*self.stream)).and(self.stream.stamp())
    }

    pub fn wait(&mut self) -> Result<()> {
        if self.busy {
            self.clock.during(|| if self.spins { self.stream.spin() } else { self.stream.wait() })?;
            self.busy = false;
        }
        Ok(())
    }

    pub fn start_timing(&mut self) -> Result<()> {
        self.timed = Some(Vec::new());
        self.stream.start_clock()
    }

    pub fn stop_timing(&mut self) -> Result<Vec<Timing>> {
        let Some(names) = self.timed.take() else { return Ok(Vec::new()) };
        self.wait()?;
        let timing = |(name, pair): (_, &[Instant])| Timing { name, start: pair[0], end: pair[1] };
        Ok(names.into_iter().zip(self.stream.take_stamps()?.chunks_exact(2)).map(timing).collect())
    }
}
