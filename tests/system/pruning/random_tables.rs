//! Random schemas, writer settings and predicates give the same rows with pruning on, with it off, and in memory,
//! with and without sidecars.
//!
//! `PAGESCAN_TEST_SEEDS=FIRST..END` runs other seeds.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow::compute::{SortOptions, nullif, sort};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use pagescan_coordinator::Settings;
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::{pages_of, without_index};
use pagescan_tests::tables;
use pagescan_worker::Stats;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder, WriterVersion};
use rand::prelude::*;

use crate::rig::{Client, Rig, Truth};

on_each_device!(pruning_changes_no_answer_on_the_gpu);

const ROWS: usize = 1200;

/// A table, and its leaves by the names that SQL gives them.
fn table(random: &mut StdRng) -> (RecordBatch, Vec<(String, ArrayRef)>) {
    let source = tables::every_type(ROWS, random.random());
    let schema = source.schema();
    let names = schema.fields().iter().map(|field| field.name()).filter(|name| !["id", "f16"].contains(&name.as_str()));
    let (mut columns, mut leaves) = (vec![("id".to_owned(), source["id"].clone())], Vec::new());
    for name in names.choose_multiple(random, 4) {
        let options = SortOptions { descending: random.random(), nulls_first: random.random() };
        let array =
            if random.random_bool(0.6) { sort(&source[name], Some(options)).unwrap() } else { source[name].clone() };
        if random.random_bool(0.15) {
            let field = Field::new("inner", array.data_type().clone(), true);
            let absent = (0..ROWS).map(|row| Some(row / 100 == 5)).collect();
            // DataFusion reads a field past its struct's null, where Parquet stores none.
            let wrapped = StructArray::new(vec![field].into(), vec![nullif(&array, &absent).unwrap()], None);
            columns.push((name.clone(), nullif(&wrapped, &absent).unwrap()));
            leaves.push((format!("\"{name}\"['inner']"), array));
        } else {
            columns.push((name.clone(), array.clone()));
            leaves.push((format!("\"{name}\""), array));
        }
    }
    (RecordBatch::try_from_iter(columns).unwrap(), leaves)
}

fn properties(random: &mut StdRng) -> WriterPropertiesBuilder {
    let codecs =
        [Compression::SNAPPY, Compression::SNAPPY, Compression::UNCOMPRESSED, Compression::ZSTD(Default::default())];
    let properties = pages_of(random.random_range(10..200))
        .set_write_batch_size(random.random_range(1..30))
        .set_data_page_size_limit(random.random_range(100..3000))
        .set_max_row_group_row_count(Some(random.random_range(50..500)))
        .set_dictionary_enabled(random.random_bool(0.7))
        .set_dictionary_page_size_limit(random.random_range(100..8000))
        .set_compression(*codecs.choose(random).unwrap())
        .set_writer_version(*[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(random).unwrap())
        .set_statistics_truncate_length(Some(random.random_range(1..20)))
        .set_column_index_truncate_length(Some(random.random_range(1..20)))
        .set_bloom_filter_enabled(random.random_bool(0.4));
    let properties = if random.random_bool(0.7) { properties.set_encoding(Encoding::PLAIN) } else { properties };
    match random.random_range(0..5) {
        0 => properties.set_statistics_enabled(EnabledStatistics::None),
        1 => without_index(properties),
        _ => properties,
    }
}

/// One of the array's own values, or null.
fn literal(array: &ArrayRef, random: &mut StdRng) -> String {
    let row = random.random_range(0..array.len());
    let text = array_value_to_string(array, row).unwrap().replace('\'', "''");
    match array.data_type() {
        _ if array.is_null(row) => "null".to_owned(),
        DataType::Utf8 => format!("'{text}'"),
        DataType::Binary => format!("x'{text}'"),
        other @ DataType::FixedSizeBinary(_) => format!("arrow_cast(x'{text}', '{other}')"),
        other => format!("arrow_cast('{text}', '{other}')"),
    }
}

fn predicate(leaves: &[(String, ArrayRef)], depth: u32, random: &mut StdRng) -> String {
    if depth > 0 && random.random_bool(0.7) {
        let (left, right) = (predicate(leaves, depth - 1, random), predicate(leaves, depth - 1, random));
        return [format!("({left} and {right})"), format!("({left} or {right})"), format!("(not ({left} or {right}))")]
            .choose(random)
            .unwrap()
            .clone();
    }
    let (name, array) = leaves.choose(random).unwrap();
    let (not, values) = (if random.random_bool(0.2) { "not" } else { "" }, [(); 5].map(|()| literal(array, random)));
    let [one, other, ..] = &values;
    match random.random_range(0..9) {
        0 => format!("({name} is {not} null)"),
        1 => format!("({name} is {not} distinct from {one})"),
        2 => format!("({name} {not} between {one} and {other})"),
        // In memory, DataFusion's IN lists tell the two zeros apart.
        3 | 4 if !array.data_type().is_floating() => format!("({name} {not} in ({}))", values.join(", ")),
        5 | 6 if *array.data_type() == DataType::Utf8 => {
            format!(
                "({name} {not} like '{}')",
                ["a%", "ab%", "é%", "日本%1", "zebra", "_", "%a", "a_%"].choose(random).unwrap()
            )
        }
        _ => format!("({name} {} {one})", ["=", "=", "<>", "<", "<=", ">", ">="].choose(random).unwrap()),
    }
}

fn check(device: Option<&Arc<Device>>, seeds: Range<u64>, queries: usize, sidecars: bool) -> Stats {
    let mut total = Stats::default();
    for seed in seeds {
        let (rig, random) = (Rig::new(), &mut StdRng::seed_from_u64(seed));
        let ((batch, leaves), cut) = (table(random), random.random_range(1..ROWS));
        rig.write("t/a", &batch.slice(0, cut), properties(random));
        rig.write("t/b", &batch.slice(cut, ROWS - cut), properties(random));
        let (pruned, truth) = (rig.client(device), Truth::of(&[("t", &batch)]));
        let unpruned = Client::with(vec![rig.worker(device, None)], Settings { pruning: false, ..Settings::default() });
        if sidecars {
            let lookups = leaves.iter().map(|(name, _)| name.replace("['", ".").replace("']", ""));
            let lookups = Vec::from_iter(lookups.filter(|_| random.random_bool(0.7))).join(", ");
            pruned.query(&format!("create index on '{}' ({lookups})", ["t", "t", "t/a"].choose(random).unwrap()));
        }
        for _ in 0..queries {
            let sql = format!("select * from t where {} /* seed {seed} */", predicate(&leaves, 2, random));
            total.add(&pruned.agrees(&truth, &sql));
            let stats = unpruned.agrees(&truth, &sql);
            assert_eq!(stats.row_groups_read, stats.row_groups_total, "{sql}");
        }
    }
    total
}

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("PAGESCAN_TEST_SEEDS") else { return default };
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn pruning_changes_no_answer() {
    let total = check(None, seeds(0..40), 12, false);
    let steps = [
        total.row_groups_pruned_by_statistics,
        total.row_groups_pruned_by_bloom_filter,
        total.rows_pruned_by_page_index,
        total.row_groups_pruned_by_dictionary,
        total.pages_skipped_by_filter,
    ];
    assert!(!steps.contains(&0), "a step never pruned anything: {total:?}");
}

#[test]
fn sidecars_change_no_answer() {
    let total = check(None, seeds(200..240), 12, true);
    let steps = [total.row_groups_pruned_by_lookup, total.rows_pruned_by_lookup, total.rows_pruned_by_page_index];
    assert!(!steps.contains(&0) && total.ignored_indexes.is_empty(), "{total:?}");
}

fn pruning_changes_no_answer_on_the_gpu(device: Arc<Device>) {
    assert!(check(Some(&device), seeds(100..104), 3, false).pages_decoded_gpu > 0);
    assert!(check(Some(&device), seeds(300..302), 3, true).pages_decoded_gpu > 0);
}
