//! How long a warm point lookup takes to plan, as a table's metadata grows: `cargo bench --bench planning`.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::TryStreamExt;
use pagescan_coordinator::Coordinator;
use pagescan_tests::files::{pages_of, write};
use pagescan_worker::internal::{DataFolder, Gpu, Worker};
use pagescan_worker::{DeviceChoice, Settings};

const GROUP_ROWS: usize = 20;
const RUNS: usize = 11;

/// Files, row groups in each, and columns.
const SHAPES: [(usize, usize, usize); 8] = [
    (100, 1, 4),
    (1000, 1, 4),
    (10_000, 1, 4),
    (10, 1000, 4),
    (100, 1000, 4),
    (10_000, 10, 4),
    (10, 4, 100),
    (10, 4, 1000),
];

/// Every column counts the table's rows, in two pages to a row group.
fn write_table(folder: &Path, (files, groups, columns): (usize, usize, usize)) -> Result<(), Box<dyn Error>> {
    let rows = (groups * GROUP_ROWS) as i64;
    for file in 0..files as i64 {
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(file * rows..(file + 1) * rows));
        let batch = RecordBatch::try_from_iter((0..columns).map(|column| (format!("c{column}"), ids.clone())))?;
        let properties =
            pages_of(GROUP_ROWS / 2).set_dictionary_enabled(false).set_max_row_group_row_count(Some(GROUP_ROWS));
        write(&folder.join(format!("t/{file:05}.parquet")), &batch, properties);
    }
    Ok(())
}

fn median(mut microseconds: Vec<u64>) -> f64 {
    microseconds.sort_unstable();
    microseconds[microseconds.len() / 2] as f64 / 1e3
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!(
        "{:>7} {:>11} {:>8} {:>9} {:>12} {:>14}",
        "files", "row groups", "columns", "first ms", "planning ms", "file check ms"
    );
    for shape @ (files, groups, columns) in SHAPES {
        let folder = tempfile::tempdir()?;
        write_table(folder.path(), shape)?;
        let mut settings = Settings::default();
        settings.device = DeviceChoice::Cpu;
        let worker =
            Worker::new(DataFolder::confined(folder.path())?, settings, None, |settings| Gpu::find(settings, 1))?;
        let coordinator = Coordinator::new(vec![Arc::new(worker)], Default::default())?;

        let (mut planning, mut listing) = (Vec::new(), Vec::new());
        for run in 0..=RUNS {
            let id = run * 7919 % (files * groups * GROUP_ROWS);
            let query = coordinator.plan(&format!("select * from t where c0 = {id}")).await?;
            let batches: Vec<RecordBatch> = query.run().try_collect().await?;
            assert_eq!(batches[0].column(columns - 1).as_ref(), &Int64Array::from(vec![id as i64]));
            let stats = query.stats().await?;
            planning.push(stats.planning_microseconds);
            listing.push(stats.listing_microseconds);
        }
        let first = (planning.remove(0) + listing.remove(0)) as f64 / 1e3;
        println!(
            "{files:>7} {:>11} {columns:>8} {first:>9.1} {:>12.2} {:>14.2}",
            files * groups,
            median(planning),
            median(listing)
        );
    }
    Ok(())
}
