//! A session of DataFusion with its own rules and functions only, as a database for sqllogictest.
//!
//! It has one partition and one thread, so that no answer depends on the machine or on timing. Besides SQL, it takes
//! two statements:
//!
//! - `accept filters TABLE` makes the table's scans apply dynamic filters (`filtering_table.rs`).
//! - `start workers` runs the later queries in stages (`workers.rs`).

use std::sync::Arc;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::prelude::{SessionConfig, SessionContext};
use sqllogictest::{DB, DBOutput, DefaultColumnType};
use tokio::runtime::{Builder, Runtime};

use crate::filtering_table::FilteringTable;
use crate::workers;

pub struct Stock {
    context: SessionContext,
    runtime: Runtime,
}

impl Stock {
    pub fn new() -> Result<Self> {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        Ok(Self { context, runtime: Builder::new_current_thread().enable_all().build()? })
    }
}

impl DB for Stock {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        if let Some(name) = sql.strip_prefix("accept filters ") {
            let table = self.context.deregister_table(name)?.expect("the table exists");
            self.context.register_table(name, Arc::new(FilteringTable(table)))?;
            return Ok(DBOutput::StatementComplete(0));
        }
        if sql == "start workers" {
            self.context = workers::start(&self.runtime, self.context.state())?;
            return Ok(DBOutput::StatementComplete(0));
        }
        let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::<Vec<String>>::new());
        // As a task, so that a panic is an error that a case can expect.
        let (context, sql) = (self.context.clone(), sql.to_owned());
        let task = self.runtime.spawn(async move { context.sql(&sql).await?.collect().await });
        for batch in self.runtime.block_on(task).map_err(|panic| exec_datafusion_err!("{panic}"))?? {
            let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let cells = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
            rows.extend((0..batch.num_rows()).map(cells));
        }
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }
}
