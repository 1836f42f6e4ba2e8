//! The keys of a join's build side, gathered as its rows pass, for the scans of its probe side.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::PhysicalExpr;
use datafusion_functions_aggregate_common::min_max::{max_batch, min_batch};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use pagescan_format::types::Widening;
use pagescan_format::value::Value;
use pagescan_protocol::expr::{Comparison, Expr};
use pagescan_protocol::keys::{KeySet, Prints};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::table::scalar_value;

/// One thread makes the set, in some tens of milliseconds for this many keys.
const MAX_KEYS: usize = 1 << 24;
/// So few different keys, among so few rows, are listed. A list prunes by bloom filters and lookup indexes too.
const MAX_LISTED: usize = 256;
const MAX_LISTED_ROWS: usize = 4096;

#[derive(Debug)]
pub struct JoinKeys {
    key: Arc<dyn PhysicalExpr>,
    data_type: DataType,
    gathered: Mutex<Gathered>,
    complete: OnceLock<Keys>,
    started: OnceLock<Instant>,
    /// Set when every partition has ended, also if the keys were abandoned.
    ended: CancellationToken,
}

#[derive(Debug, Default)]
struct Gathered {
    rows: usize,
    bounds: Option<(Value, Value)>,
    /// Only while they are few.
    arrays: Vec<ArrayRef>,
    prints: Vec<Prints>,
    memory: Option<MemoryReservation>,
    /// Whether the prints were given up, for their number or for lack of memory.
    overflowed: bool,
    finished_partitions: usize,
    /// Whether some keys are missing, so that the others say nothing.
    abandoned: bool,
}

#[derive(Debug)]
pub struct Keys {
    data_type: DataType,
    /// `None` if there is no key.
    pub bounds: Option<(Value, Value)>,
    listed: Option<Arc<[Value]>>,
    /// `None` if they were too many, or memory was short.
    pub set: Option<Arc<KeySet>>,
    _memory: Option<MemoryReservation>,
}

impl JoinKeys {
    pub fn new(key: Arc<dyn PhysicalExpr>, data_type: DataType) -> Self {
        Self {
            key,
            data_type,
            gathered: Mutex::default(),
            complete: OnceLock::new(),
            started: OnceLock::new(),
            ended: CancellationToken::new(),
        }
    }

    /// `None` until every partition of the build side has ended.
    pub fn complete(&self) -> Option<&Keys> {
        self.complete.get()
    }

    /// For a partition of the join that has been built, while others have not. Some may never be, as under a join that needs
    /// no more rows, so it waits only for a share of the time that building has taken.
    pub async fn wait(&self) {
        if let Some(started) = self.started.get().filter(|_| !self.ended.is_cancelled()) {
            _ = tokio::time::timeout(started.elapsed() / 2, self.ended.cancelled()).await;
        }
    }

    /// Passes on one of this many partitions of the build side.
    pub fn gather(
        self: Arc<Self>,
        mut batches: BoxStream<'static, Result<RecordBatch>>,
        partitions: usize,
        context: &TaskContext,
    ) -> impl Stream<Item = Result<RecordBatch>> + use<> {
        self.started.get_or_init(Instant::now);
        let reserve = || MemoryConsumer::new("a join's keys").register(context.memory_pool());
        self.gathered.lock().memory.get_or_insert_with(reserve);
        let watched = stream::poll_fn(move |context| {
            batches.poll_next_unpin(context).map(|batch| {
                match &batch {
                    Some(Ok(batch)) if self.add(batch).is_some() => {}
                    Some(_) => self.gathered.lock().abandoned = true,
                    None => self.finish(partitions),
                }
                batch
            })
        });
        watched.fuse()
    }

    fn add(&self, batch: &RecordBatch) -> Option<()> {
        let array = self.key.evaluate(batch).ok()?.into_array(batch.num_rows()).ok()?;
        if array.null_count() == array.len() {
            return Some(());
        }
        let (least, greatest) = (value(min_batch(&array))?, value(max_batch(&array))?);
        let prints = Prints::without_nulls(&array)?;

        let all = &mut *self.gathered.lock();
        all.rows += array.len();
        all.bounds = Some(match all.bounds.take() {
            Some(known) => (least.min(known.0), greatest.max(known.1)),
            None => (least, greatest),
        });
        all.arrays.extend((all.rows <= MAX_LISTED_ROWS).then_some(array));
        all.overflowed |= all.rows > MAX_KEYS || all.memory.as_ref()?.try_grow(prints.bytes()).is_err();
        if all.overflowed {
            all.prints.clear();
            all.memory.as_ref()?.free();
        } else {
            all.prints.push(prints);
        }
        Some(())
    }

    fn finish(&self, partitions: usize) {
        let mut all = self.gathered.lock();
        all.finished_partitions += 1;
        if all.finished_partitions < partitions {
            return;
        }
        let _ended = self.ended.drop_guard_ref();
        let Gathered { rows, bounds, arrays, prints, memory, overflowed, abandoned, .. } = std::mem::take(&mut *all);
        if abandoned {
            return;
        }
        let set = (!overflowed).then(|| KeySet::of(&prints));
        let set = set.filter(|set| memory.as_ref().is_some_and(|memory| memory.try_resize(set.bytes()).is_ok()));
        let listed = (rows <= MAX_LISTED_ROWS).then(|| list(&arrays)).flatten();
        let data_type = self.data_type.clone();
        _ = self.complete.set(Keys { data_type, bounds, listed, set: set.map(Arc::new), _memory: memory });
    }
}

fn value(scalar: Result<ScalarValue>) -> Option<Value> {
    scalar_value(&scalar.ok()?)?
}

fn list(arrays: &[ArrayRef]) -> Option<Arc<[Value]>> {
    let mut values = BTreeSet::new();
    for array in arrays {
        for row in (0..array.len()).filter(|&row| array.is_valid(row)) {
            values.insert(value(ScalarValue::try_from_array(array, row))?);
            if values.len() > MAX_LISTED {
                return None;
            }
        }
    }
    Some(values.into_iter().collect())
}

impl Keys {
    /// That a scan's column has one of the keys, if they are few.
    pub fn exactly(&self, columns: &Schema, column: usize) -> Option<Expr> {
        Some(match self.listed.clone()? {
            values if values.is_empty() => Expr::Literal(Some(Value::Bool(false)), DataType::Boolean),
            values => Expr::In { operand: self.operand(columns, column)?, values, has_null: false },
        })
    }

    /// That it is between the least key and the greatest.
    pub fn roughly(&self, columns: &Schema, column: usize) -> Option<Expr> {
        let ((least, greatest), operand) = (self.bounds.clone()?, self.operand(columns, column)?);
        let bound = |comparison, value| {
            Expr::Compare(comparison, operand.clone(), Box::new(Expr::Literal(Some(value), self.data_type.clone())))
        };
        Expr::all([bound(Comparison::GtEq, least), bound(Comparison::LtEq, greatest)])
    }

    /// The column in the keys' type, unless that is narrower.
    fn operand(&self, columns: &Schema, column: usize) -> Option<Box<Expr>> {
        let (own, operand) = (columns.field(column).data_type(), Box::new(Expr::Column(column)));
        match Widening::between(own, &self.data_type)? {
            _ if *own == self.data_type => Some(operand),
            Widening::Same => Some(Box::new(Expr::Widen(operand, self.data_type.clone()))),
            _ => None,
        }
    }
}
