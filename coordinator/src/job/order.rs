//! Puts fetched rows in the order asked. Rows leave once all before them have come, and a unit's are kept until
//! the last use of any.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::interleave_record_batch;
use arrow::datatypes::UInt64Type;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::{StreamExt, TryStreamExt, stream};
use pagescan_protocol::flight::ipc::{least_bytes, with_layouts};

use crate::datafusion::arrange::Batches;
use crate::runtime::errors::to_engine;

/// A gathered batch ends at either of these.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 16 << 20;
/// This many neighbouring rows leave as they came, without a copy.
const LONG_RUN: usize = 1024;

/// Neighbouring rows of the result, by their positions among the rows that their unit returns.
pub struct Piece {
    pub unit: usize,
    pub rows: Range<u64>,
}

struct Held {
    number: usize,
    batch: RecordBatch,
    _memory: MemoryReservation,
}

/// Some of a unit's rows, which lie in a batch from `start` on.
struct Part {
    rows: Range<u64>,
    held: Arc<Held>,
    start: usize,
}

#[derive(Default)]
struct Unit {
    parts: Vec<Part>,
    arrived: u64,
    last_piece: usize,
}

struct Order {
    input: Batches,
    memory: MemoryReservation,
    received: usize,
    units: Vec<Unit>,
    pieces: Arc<[Piece]>,
    /// The next piece, and how many of its rows have left.
    next: (usize, u64),
}

/// The last column of `input` is each row's unit. Units are numbered in the order of their first pieces, and each
/// one's rows come in order.
pub fn as_asked(pieces: Arc<[Piece]>, input: Batches, context: &TaskContext) -> Batches {
    let mut units = Vec::<Unit>::new();
    for (at, piece) in pieces.iter().enumerate() {
        units.resize_with(units.len().max(piece.unit + 1), Unit::default);
        units[piece.unit].last_piece = at;
    }
    let memory = MemoryConsumer::new("rows that wait for their turn").register(context.memory_pool());
    let order = Order { input, memory, received: 0, units, pieces, next: (0, 0) };
    stream::try_unfold(order, |mut order| async { Ok(order.batch().await?.map(|batch| (batch, order))) }).boxed()
}

impl Order {
    async fn batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut sources, mut places, mut picks, mut bytes) = (Vec::new(), HashMap::new(), Vec::new(), 0);
        while self.next.0 < self.pieces.len() && picks.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let (held, rows) = self.upcoming().await?;
            if rows.len() >= LONG_RUN && !picks.is_empty() {
                break;
            }
            self.advance(rows.len());
            if rows.len() >= LONG_RUN {
                return Ok(Some(held.batch.slice(rows.start, rows.len())));
            }
            bytes += held
                .batch
                .slice(rows.start, rows.len())
                .columns()
                .iter()
                .map(|array| least_bytes(array))
                .sum::<usize>();
            let source = *places.entry(held.number).or_insert_with(|| {
                sources.push(held);
                sources.len() - 1
            });
            picks.extend(rows.map(|row| (source, row)));
        }
        if picks.is_empty() {
            // The scan's last statistics may follow its last rows.
            while self.input.try_next().await?.is_some() {}
            return Ok(None);
        }
        Ok(Some(interleave_record_batch(&Vec::from_iter(sources.iter().map(|held| &held.batch)), &picks)?))
    }

    /// The result's next rows, as far as they lie together.
    async fn upcoming(&mut self) -> Result<(Arc<Held>, Range<usize>)> {
        let piece = &self.pieces[self.next.0];
        let (unit, row, end) = (piece.unit, piece.rows.start + self.next.1, piece.rows.end);
        while self.units[unit].arrived <= row {
            self.receive().await?;
        }
        let parts = &self.units[unit].parts;
        let part = &parts[parts.partition_point(|part| part.rows.end <= row)];
        let within = |row: u64| part.start + (row - part.rows.start) as usize;
        Ok((part.held.clone(), within(row)..within(end.min(part.rows.end))))
    }

    fn advance(&mut self, rows: usize) {
        let piece = &self.pieces[self.next.0];
        self.next.1 += rows as u64;
        if piece.rows.start + self.next.1 == piece.rows.end {
            if self.units[piece.unit].last_piece == self.next.0 {
                self.units[piece.unit].parts = Vec::new();
            }
            self.next = (self.next.0 + 1, 0);
        }
    }

    async fn receive(&mut self) -> Result<()> {
        let Some(mut batch) = self.input.try_next().await? else {
            return internal_err!("a scan returned fewer rows than were asked of it");
        };
        let labels = batch.remove_column(batch.num_columns() - 1);
        // Views would keep the whole of their pages in memory.
        let (batch, memory) = (with_layouts(&batch, &batch.schema()).map_err(to_engine)?, self.memory.new_empty());
        memory.try_grow(get_record_batch_memory_size(&batch))?;
        self.received += 1;
        let (held, mut start) = (Arc::new(Held { number: self.received, batch, _memory: memory }), 0);
        for same in labels.as_primitive::<UInt64Type>().values().chunk_by(|one, other| one == other) {
            let unit = &mut self.units[same[0] as usize];
            let rows = unit.arrived..unit.arrived + same.len() as u64;
            unit.arrived = rows.end;
            unit.parts.push(Part { rows, held: held.clone(), start });
            start += same.len();
        }
        Ok(())
    }
}
