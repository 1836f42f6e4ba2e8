//! Ways in which bounds have misled readers. Each file has row groups of two rows.

use std::sync::Arc;

use arrow::array::*;
use pagescan_coordinator::Settings;
use pagescan_tests::by_hand::{self, data_page};
use pagescan_tests::files::pages_of;
use pagescan_tests::footer;
use parquet::basic::Encoding;
use parquet::data_type::Int96;
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::file::statistics::Statistics;

use crate::rig::{Client, Rig, Truth, column};

fn pairs() -> WriterPropertiesBuilder {
    pages_of(2).set_dictionary_enabled(false).set_max_row_group_row_count(Some(2))
}

fn table(array: impl Array + 'static) -> (Rig, RecordBatch) {
    let (rig, batch) = (Rig::new(), column("x", array));
    rig.write("t", &batch, pairs());
    (rig, batch)
}

/// Replaces one row group's statistics, and drops the column indexes.
fn restate(rig: &Rig, group: usize, statistics: Option<Statistics>) {
    footer::rewrite(&rig.path("t"), &[], |at, _, chunk| {
        let chunk = chunk.set_column_index_offset(None).set_column_index_length(None);
        match &statistics {
            _ if at != group => chunk,
            Some(statistics) => chunk.set_statistics(statistics.clone()),
            None => chunk.clear_statistics(),
        }
    });
}

#[test]
fn float_bounds_leave_nan_out() {
    let (rig, batch) = table(Float64Array::from(vec![1.0, f64::NAN, 7.0, -f64::NAN, 1.0, 1.0]));
    rig.reads(
        &batch,
        &[("x > 9", 3), ("x < 0", 3), ("x <> 1", 3), ("x = 7", 1), ("x between 5 and 8", 1), ("x = 'NaN'::double", 3)],
    );
    let trusting = Client::with(vec![rig.worker(None, None)], Settings { assume_no_nan: true, ..Settings::default() });
    assert_eq!(trusting.query("select * from t where x > 5").1.row_groups_read, 1);
}

#[test]
fn a_nan_bound_says_nothing_and_a_zero_bound_covers_both_zeros() {
    let (rig, batch) = table(Float64Array::from(vec![5.0, f64::NAN, -0.0, 3.0]));
    restate(&rig, 0, Some(Statistics::double(Some(9.0), Some(f64::NAN), None, Some(0), false)));
    restate(&rig, 1, Some(Statistics::double(Some(0.0), Some(3.0), None, Some(0), false)));
    rig.reads(&batch, &[("x = 5", 1), ("x between -1 and -0.0", 2)]);
}

#[test]
fn missing_counts_and_bounds_are_unknown() {
    let (rig, batch) = table(Int32Array::from(vec![Some(1), None, Some(50), Some(51), Some(8), Some(9)]));
    restate(&rig, 0, Some(Statistics::int32(Some(1), Some(1), None, None, false)));
    restate(&rig, 1, Some(Statistics::int32(None, None, None, Some(0), false)));
    rig.reads(&batch, &[("x is null", 1), ("x = 50", 1), ("x is not null", 3)]);
    restate(&rig, 1, None);
    rig.reads(&batch, &[("x is null", 2), ("x > 20", 1), ("x < 0", 1)]);
}

#[test]
fn only_all_null_prunes_every_comparison() {
    let (rig, batch) = table(Int32Array::from(vec![None, None, Some(3), Some(3), Some(3), None]));
    rig.reads(
        &batch,
        &[("x < 100", 2), ("x < 100 and x is null", 0), ("x is distinct from 3", 2), ("(x > 5) is not false", 2)],
    );
    let (rig, batch) = table(BooleanArray::from(vec![None, None, Some(false), Some(false)]));
    rig.reads(&batch, &[("x is not false", 1), ("x", 0), ("not x", 1)]);
}

#[test]
fn connectives_are_three_valued() {
    let (rig, numbers) = (Rig::new(), Arc::new(Int32Array::from(vec![1, 2, 3, 4])) as ArrayRef);
    let batch = RecordBatch::try_from_iter([("known", numbers.clone()), ("unknown", numbers)]).unwrap();
    rig.write(
        "t",
        &batch,
        pairs().set_column_statistics_enabled("unknown".into(), parquet::file::properties::EnabledStatistics::None),
    );
    let cases = [
        ("known = 1 and unknown = 1", 1),
        ("known = 1 or unknown = 4", 2),
        ("not (unknown in (1, 5, 6, 7))", 2),
        ("not (known > 2 or unknown = 1)", 1),
    ];
    rig.reads(&batch, &cases);
}

#[test]
fn shortened_bounds_are_not_values() {
    let (rig, long) = (Rig::new(), |end: &str| format!("{}{end}", "p".repeat(100)));
    let batch = column("x", StringArray::from(vec![long("a"), long("b"), "\u{10ffff}".repeat(40), "z".into()]));
    rig.write("t", &batch, pairs().set_statistics_truncate_length(Some(8)).set_column_index_truncate_length(Some(8)));
    rig.reads(
        &batch,
        &[(&format!("x = '{}'", long("b")), 1), (&format!("x like '{}%'", long("")), 1), ("x > 'zz'", 1)],
    );
    rig.client(None).agrees(&Truth::of(&[("t", &batch)]), "select min(x), max(x) from t");
}

#[test]
fn order_follows_the_logical_type() {
    let (rig, batch) = table(UInt64Array::from(vec![1, u64::MAX, 2, 3]));
    rig.reads(&batch, &[("x > 9223372036854775807", 1), ("x = 1", 1)]);
    for precision in [5, 15, 20, 38] {
        let (rig, batch) =
            table(Decimal128Array::from(vec![-300, 1, 127, 40_000]).with_precision_and_scale(precision, 1).unwrap());
        rig.reads(&batch, &[("x < 0", 1), ("x > 13", 1), ("x = -30", 1)]);
    }
    let (rig, batch) = table(StringArray::from(vec!["a", "é", "b", "c"]));
    rig.reads(&batch, &[("x > 'z'", 1), ("x = 'a'", 1)]);
}

#[test]
fn deprecated_string_bounds_and_int96_bounds_say_nothing() {
    let (rig, batch) = table(StringArray::from(vec!["a", "é", "ñ", "ö"]));
    // Compared as signed bytes, 'é' comes first.
    let signed = Statistics::byte_array(Some("é".into()), Some("ñ".into()), None, Some(0), true);
    restate(&rig, 0, Some(signed));
    rig.reads(&batch, &[("x = 'a'", 1)]);

    let page = data_page(1, Encoding::PLAIN, &[&by_hand::ints(&[0, 0, 2_440_589])]);
    by_hand::write(&rig.path("t"), "required int96 x", 1, &[page]);
    let other_day = Some(Int96::from(vec![0, 0, 2_450_000]));
    restate(&rig, 0, Some(Statistics::int96(other_day, other_day, None, Some(0), false)));
    assert_eq!(rig.client(None).query("select count(*) from t where x = '1970-01-02'").0, [["1"]]);
}

#[test]
fn a_literal_meets_each_file_in_its_own_unit_and_column_order() {
    let rig = Rig::new();
    let old: [(&str, ArrayRef); 2] =
        [("n", Arc::new(Int32Array::from(vec![7]))), ("at", Arc::new(TimestampMillisecondArray::from(vec![5])))];
    let new: [(&str, ArrayRef); 2] = [
        ("at", Arc::new(TimestampNanosecondArray::from(vec![5]))),
        ("n", Arc::new(Int64Array::from(vec![(1 << 32) + 7]))),
    ];
    for (file, columns) in [("t/old", old), ("t/new", new)] {
        rig.write(file, &RecordBatch::try_from_iter(columns).unwrap(), pairs().set_bloom_filter_enabled(true));
    }
    let cases = [
        ("at = '1970-01-01T00:00:00.005'", "7"),
        ("at < '1970-01-01T00:00:00.0049'", "4294967303"),
        ("n = 7", "7"),
        ("n = 4294967303", "4294967303"),
    ];
    for (filter, expected) in cases {
        let (rows, stats) = rig.client(None).query(&format!("select n from t where {filter}"));
        assert_eq!((rows.concat(), stats.row_groups_read), (vec![expected.to_owned()], 1), "{filter}");
    }
}

#[test]
fn ranges_that_miss_each_other_in_one_row_group_spare_the_next() {
    let rig = Rig::new();
    let columns = [("a", vec![1, 9, 9, 1]), ("b", vec![9, 1, 9, 1])]
        .map(|(name, values)| (name, Arc::new(Int32Array::from(values)) as ArrayRef));
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    rig.write("t", &batch, pairs().set_data_page_row_count_limit(1).set_write_batch_size(1));
    rig.reads(&batch, &[("a = 1 and b = 1", 1)]);
}

#[test]
fn an_index_that_cannot_be_parsed_is_ignored() {
    let (rig, batch) = table(Int32Array::from(vec![1, 3, 5, 7]));
    let end = rig.path("t").metadata().unwrap().len() as i64;
    footer::rewrite(&rig.path("t"), &[0xff; 80], |at, _, chunk| match at {
        0 => chunk.set_column_index_offset(Some(end)).set_bloom_filter_offset(Some(end)),
        _ => chunk.set_offset_index_offset(Some(end)).set_bloom_filter_offset(Some(1 << 40)),
    });
    rig.reads(&batch, &[("x in (3, 5, 100, 101)", 2)]);
}
