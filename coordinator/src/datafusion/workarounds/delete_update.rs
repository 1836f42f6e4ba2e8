//! DataFusion's `DELETE` and `UPDATE` can change the wrong rows. It hands the table the filters that it finds in the
//! optimized plan. A condition that was folded away or became a join is not among them, so every row changes.
//!
//! ```text
//! DELETE FROM t WHERE 1 = 0
//!   DataFusion: deletes every row
//!   right:      deletes none
//! ```
//!
//! It also makes the change while it plans, even for `EXPLAIN`, and leaves half of the change behind on an error.
//!
//! Here the statement becomes a query for the table's new rows, each with whether it changed. They replace the old rows
//! at once, when all of them are there.
//!
//! Upstream:
//! - <https://github.com/apache/datafusion/issues/24654> (subqueries)
//! - <https://github.com/apache/datafusion/pull/25040> (`EXPLAIN`)

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::default_table_source::{provider_as_source, source_as_provider};
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, exec_err, internal_err, not_impl_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, TableScan, TableType, WriteOp, lit, when,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::TryStreamExt;
use parking_lot::Mutex;

const CHANGED: &str = "__changed";

pub fn as_rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Analyze(_) => Ok(plan.map_children(|input| as_rewrite(input).map(Transformed::yes))?.data),
        LogicalPlan::Dml(change) if matches!(change.op, WriteOp::Delete | WriteOp::Update) => rewrite(change),
        other => Ok(other),
    }
}

fn rewrite(change: DmlStatement) -> Result<LogicalPlan> {
    let table = source_as_provider(&change.target)?;
    if table.downcast_ref::<MemTable>().is_none() {
        return not_impl_err!("only a table in memory can be changed, and {} is not one", change.table_name);
    }
    let (assigned, chosen) = match &*change.input {
        LogicalPlan::Projection(projection) if change.op == WriteOp::Update => {
            (Some(&projection.expr), &*projection.input)
        }
        other => (None, other),
    };
    let (condition, all) = match chosen {
        LogicalPlan::Filter(filter) => (filter.predicate.clone(), &*filter.input),
        other => (lit(true), other),
    };
    let read = Rewritten { schema: table.schema(), table, deletes: assigned.is_none(), seen: Arc::default() };
    let fields = read.schema.fields().iter().cloned().chain([Arc::new(Field::new(CHANGED, DataType::Boolean, false))]);
    let written = Rewritten { schema: Arc::new(Schema::new(Fields::from_iter(fields))), ..read.clone() };
    let (source, target) = (provider_as_source(Arc::new(read)), provider_as_source(Arc::new(written)));
    let all = all.clone().transform_up(|node| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: source.clone(), ..scan })))
        }
        LogicalPlan::SubqueryAlias(_) => Ok(Transformed::no(node)),
        other => not_impl_err!("DELETE and UPDATE take a plain table, not {}", other.display()),
    })?;
    let old = Vec::from_iter(all.data.schema().iter().map(Expr::from));
    let mut rows =
        LogicalPlanBuilder::from(all.data).project([&old[..], &[condition.is_true().alias(CHANGED)]].concat())?;
    if let Some(assigned) = assigned {
        let changed = Expr::Column(Column::from_name(CHANGED));
        let value = |(at, (old, new)): (usize, (Expr, &Expr))| match new.clone().unalias() {
            new if new == old => Ok(old),
            new => Ok(when(changed.clone(), new).otherwise(old)?.alias(format!("__new_{at}"))),
        };
        let new = old.into_iter().zip(assigned).enumerate().map(value).collect::<Result<Vec<_>>>()?;
        rows = rows.project([new, vec![changed]].concat())?;
    }
    let write = WriteOp::Insert(InsertOp::Overwrite);
    Ok(LogicalPlan::Dml(DmlStatement::new(change.table_name, target, write, Arc::new(rows.build()?))))
}

/// The table, as one statement reads it and then writes it.
#[derive(Debug, Clone)]
struct Rewritten {
    schema: SchemaRef,
    table: Arc<dyn TableProvider>,
    deletes: bool,
    /// The batches of each partition that the statement reads.
    seen: Arc<Mutex<Option<Vec<Vec<RecordBatch>>>>>,
}

fn in_memory(table: &Arc<dyn TableProvider>) -> &MemTable {
    table.downcast_ref().expect("it was checked")
}

#[async_trait]
impl TableProvider for Rewritten {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut seen = Vec::new();
        for part in &in_memory(&self.table).batches {
            seen.push(part.read().await.clone());
        }
        let scan = MemorySourceConfig::try_new_exec(&seen, self.schema(), projection.cloned())?;
        *self.seen.lock() = Some(seen);
        Ok(scan)
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        rows: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(seen) = self.seen.lock().take() else { return internal_err!("the table was not read") };
        let swap = Swap { table: self.table.clone(), deletes: self.deletes, seen, schema: rows.schema() };
        Ok(Arc::new(DataSinkExec::new(rows, Arc::new(swap), None)))
    }
}

#[derive(Debug)]
struct Swap {
    table: Arc<dyn TableProvider>,
    deletes: bool,
    seen: Vec<Vec<RecordBatch>>,
    schema: SchemaRef,
}

impl DisplayAs for Swap {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.deletes { "Delete" } else { "Update" })
    }
}

#[async_trait]
impl DataSink for Swap {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, mut rows: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let (mut new, mut count) = (Vec::new(), 0);
        while let Some(mut batch) = rows.try_next().await? {
            let changed = batch.remove_column(batch.num_columns() - 1);
            count += changed.as_boolean().true_count() as u64;
            let batch = RecordBatch::try_new(self.table.schema(), batch.columns().to_vec())?;
            new.push(if self.deletes { filter_record_batch(&batch, &not(changed.as_boolean())?)? } else { batch });
        }
        new.retain(|batch| batch.num_rows() > 0);
        let mut parts = Vec::new();
        for part in &in_memory(&self.table).batches {
            parts.push(part.write().await);
        }
        // What was inserted meanwhile follows the batches that were read, and stays.
        if !parts.iter().zip(&self.seen).all(|(now, seen)| now.starts_with(seen)) {
            return exec_err!(
                "another statement changed the table meanwhile, so this one changed nothing; run it again"
            );
        }
        for (part, seen) in parts.iter_mut().zip(&self.seen) {
            part.splice(..seen.len(), std::mem::take(&mut new));
        }
        Ok(count)
    }
}
