//! Runs the sqllogictest files in `tests/sql/`, on each device and with pruning on and off. On a GPU they also run
//! with its cache.
//!
//! `write PATH QUERY` is a statement of these files alone. It keeps the query's rows as a Parquet file, with two rows in
//! a page and four in a row group, so that a few rows give pruning something to do. A cell is printed as Arrow prints
//! it, with `NULL` and `(empty)`. `PAGESCAN_SQL_FILES=overflow` runs only the files whose names hold that word.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::compute::concat_batches;
use pagescan_coordinator::Settings;
use pagescan_error::Error;
use pagescan_kernels::{Device, on_each_device, testing};
use pagescan_tests::files::pages_of;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::rig::{Client, Rig, rows};

on_each_device!(with_pruning, without_pruning);

struct Database {
    rig: Rig,
    client: Client,
}

impl Database {
    fn new(device: Option<&Arc<Device>>, pruning: bool, cached: bool) -> Self {
        let mut rig = Rig::new();
        rig.settings.gpu_cache = Some(if cached { 4 << 20 } else { 0 });
        let client = Client::with(vec![rig.worker(device, None)], Settings { pruning, ..Settings::default() });
        Self { rig, client }
    }
}

impl DB for Database {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        if let Some((path, query)) = sql.strip_prefix("write ").and_then(|rest| rest.split_once(char::is_whitespace)) {
            let (batches, _) = self.client.try_batches(query)?;
            let batch = concat_batches(&batches[0].schema(), &batches)?;
            self.rig.write(path, &batch, pages_of(2).set_max_row_group_row_count(Some(4)));
            if self.rig.settings.gpu_cache != Some(0) {
                // The cache takes no file that has only just been written. Some of these files cannot be read whole.
                std::thread::sleep(Duration::from_millis(30));
                _ = self.client.try_batches(&format!("select * from '{path}'"));
            }
            return Ok(DBOutput::StatementComplete(batch.num_rows() as u64));
        }
        let mut rows = rows(&self.client.try_batches(sql)?.0);
        rows.iter_mut().flatten().filter(|cell| cell.is_empty()).for_each(|cell| *cell = "(empty)".to_owned());
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }
}

fn files() -> Vec<PathBuf> {
    let word = std::env::var("PAGESCAN_SQL_FILES").unwrap_or_default();
    let folder = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("sql")).unwrap();
    let wanted = folder.map(Result::unwrap).filter(|entry| entry.file_name().to_string_lossy().contains(&word));
    Vec::from_iter(wanted.map(|entry| entry.path()))
}

fn run_files(device: Option<&Arc<Device>>, pruning: bool, cached: bool) {
    let (files, mut failures) = (files(), Vec::new());
    assert!(!files.is_empty(), "no file matches PAGESCAN_SQL_FILES");
    for file in files {
        let mut runner = Runner::new(|| async { Ok(Database::new(device, pruning, cached)) });
        for record in sqllogictest::parse_file(&file).unwrap() {
            failures.extend(runner.run(record).err().map(|failure| failure.display(false).to_string()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn with_pruning(device: Arc<Device>) {
    run_files(Some(&device), true, false);
}

fn without_pruning(device: Arc<Device>) {
    run_files(Some(&device), false, false);
}

/// The emulator would take many minutes to compile a second kernel for each case.
#[test]
#[ignore = "needs a GPU"]
fn with_the_cache() {
    run_files(Some(&testing::gpu()), true, true);
}

#[test]
fn cpu_with_pruning() {
    run_files(None, true, false);
}

#[test]
fn cpu_without_pruning() {
    run_files(None, false, false);
}
