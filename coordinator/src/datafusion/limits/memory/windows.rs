//! Counts the rows that a window keeps: those that have gone in, less those that have come out and are in no frame.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use datafusion::common::{Result, ScalarValue};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_plan::WindowExpr;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::bytes;
use super::reservations::resize;
use crate::datafusion::tap::{Plan, over, tapped};

/// For each row's result, while the engine has it as a value of its own and in an array.
const RESULT_BYTES: usize = size_of::<ScalarValue>() + 16;
const CONSTANT_RESULT_BYTES: usize = 16;

/// What one partition of the operator holds.
struct Kept {
    rows: MemoryReservation,
    /// Values of any size that are being computed.
    results: MemoryReservation,
    /// The rows and bytes of each batch, oldest first, and how many of those rows have come out.
    batches: Mutex<(VecDeque<(usize, usize)>, usize)>,
}

thread_local! {
    /// Of the window that this thread is computing.
    static COMPUTING: RefCell<Weak<Kept>> = const { RefCell::new(Weak::new()) };
}

/// Counts values until the window gives its next batch.
pub fn count_results(bytes: usize) -> Result<()> {
    let Some(kept) = COMPUTING.with_borrow(Weak::upgrade) else { return Ok(()) };
    resize(&kept.results, kept.results.size().saturating_add(bytes))
}

impl Kept {
    fn add(&self, rows: usize, bytes: usize) -> Result<()> {
        self.rows.try_grow(bytes).map(|()| self.batches.lock().0.push_back((rows, bytes)))
    }

    fn release(&self, rows: usize, looks_back: usize) {
        let (batches, out) = &mut *self.batches.lock();
        *out += rows;
        while let Some((rows, bytes)) = batches.pop_front_if(|(rows, _)| rows.saturating_add(looks_back) <= *out) {
            *out -= rows;
            self.rows.shrink(bytes);
        }
    }
}

fn looks_back(function: &Arc<dyn WindowExpr>) -> usize {
    let frame = function.get_window_frame();
    match (&frame.units, &frame.start_bound) {
        (WindowFrameUnits::Rows, WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows)))) => *rows as usize,
        _ => 0,
    }
}

/// A window that does not stream keeps everything to its end.
pub fn guard(window: Plan, functions: &[Arc<dyn WindowExpr>], streams: bool) -> Result<Plan> {
    let looks_back = if streams { functions.iter().map(looks_back).max().unwrap_or(0) } else { usize::MAX };
    let result = |function: &Arc<dyn WindowExpr>| {
        let frame = function.get_window_frame();
        if frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded() {
            CONSTANT_RESULT_BYTES
        } else {
            RESULT_BYTES
        }
    };
    let results: usize = functions.iter().map(result).sum();
    let input = window.children()[0].clone();
    let partitions = Arc::new(Mutex::new(Vec::from_iter(
        (0..input.properties().partitioning.partition_count()).map(|_| Weak::new()),
    )));
    let of_input = move |partition: usize, context: &TaskContext| {
        let slot = &mut partitions.lock()[partition];
        slot.upgrade().unwrap_or_else(|| {
            let rows = MemoryConsumer::new("a window").register(context.memory_pool());
            let kept = Arc::new(Kept { results: rows.new_empty(), rows, batches: Mutex::default() });
            *slot = Arc::downgrade(&kept);
            kept
        })
    };
    let of_output = of_input.clone();
    let input = tapped(input, move |partition, mut batches, context| {
        let kept = of_input(partition, context);
        stream::poll_fn(move |task| {
            let next = batches.poll_next_unpin(task);
            // The window computes right after it has been given a batch, or been told that there are no more.
            COMPUTING.set(Arc::downgrade(&kept));
            next.map(|next| {
                next.map(|batch| {
                    let batch = batch?;
                    // The engine copies its batches into one.
                    let bytes = 2 * bytes::of_batch(&batch) + results * batch.num_rows();
                    kept.add(batch.num_rows(), bytes).map(|()| batch)
                })
            })
        })
        .boxed()
    });
    Ok(tapped(over(window, vec![input])?, move |partition, mut batches, context| {
        let kept = of_output(partition, context);
        stream::poll_fn(move |task| {
            kept.results.free();
            batches.poll_next_unpin(task).map_ok(|batch| {
                kept.release(batch.num_rows(), looks_back);
                batch
            })
        })
        .boxed()
    }))
}
