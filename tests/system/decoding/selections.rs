//! The CPU picks the rows that a filter leaves out of pages without nulls, wherever they lie among runs and batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use pagescan_tests::files::pages_of;
use parquet::file::properties::WriterVersion;
use rand::prelude::*;

use crate::rig::{Rig, Truth};

const ROWS: usize = 20_000;

fn table() -> RecordBatch {
    let mut random = StdRng::seed_from_u64(1);
    let mut numbers = |values: i32, longest_run: usize| {
        let run = |_| vec![random.random_range(-values..=values); random.random_range(1..=longest_run)];
        Arc::new(Int32Array::from_iter_values((0..ROWS).flat_map(run).take(ROWS))) as ArrayRef
    };
    let text = StringArray::from_iter_values((0..ROWS).map(|row| "é".repeat(row * row % 13)));
    let mut columns = vec![
        ("id".to_owned(), Arc::new(Int64Array::from_iter_values(0..ROWS as i64)) as ArrayRef, false),
        ("dice".to_owned(), numbers(50, 1), false),
        ("text".to_owned(), Arc::new(text), true),
    ];
    let types = [
        DataType::Date32,
        DataType::Float32,
        DataType::Float64,
        DataType::Decimal128(9, 2),
        DataType::Decimal128(18, 2),
        DataType::Timestamp(TimeUnit::Microsecond, None),
    ];
    for data_type in types {
        for (values, longest_run) in [(0, 1), (3, 30), (1_000_000, 1)] {
            let array = cast(&numbers(values, longest_run), &data_type).unwrap();
            columns.push((format!("c{}", columns.len()), array, columns.len() % 2 == 0));
        }
    }
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

#[test]
fn any_share_of_rows_comes_out_of_codes_and_plain_values() {
    let (rig, batch) = (Rig::new(), table());
    let truth = Truth::of(&[("t", &batch)]);
    for (version, page_rows) in [(WriterVersion::PARQUET_1_0, 3000), (WriterVersion::PARQUET_2_0, 9000)] {
        // The columns of many values give their dictionaries up half way.
        rig.write("t", &batch, pages_of(page_rows).set_writer_version(version).set_dictionary_page_size_limit(40_000));
        for filter in ["true", "dice <> 0", "dice > 0", "dice = 7", "id between 8191 and 16384", "id = 19999"] {
            rig.client(None).agrees(&truth, &format!("select * from t where {filter}"));
        }
    }
}
