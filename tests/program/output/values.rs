//! What is written is what was computed.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Field, Schema};
use pagescan_tests::files::{pages_of, write};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::rig::{Folder, from_ipc};

/// The rows of the result, without the header.
fn csv(folder: &Folder, sql: &str) -> Vec<String> {
    folder.text("query --format csv", Some(sql)).lines().skip(1).map(str::to_owned).collect()
}

fn table_of(array: impl Array + 'static, extension: Option<&str>) -> Folder {
    let marks = HashMap::from_iter(extension.map(|name| ("ARROW:extension:name".to_owned(), name.to_owned())));
    let schema = Schema::new(vec![Field::new("x", array.data_type().clone(), true).with_metadata(marks)]);
    let (folder, batch) = (Folder::new(), RecordBatch::try_new(Arc::new(schema), vec![Arc::new(array)]).unwrap());
    write(&folder.0.path().join("v"), &batch, pages_of(100));
    folder
}

/// As a reader sees them that knows nothing of Arrow.
fn parquet_rows(folder: &Folder, sql: &str) -> (Vec<String>, Vec<String>) {
    folder.text("query --output o.parquet", Some(sql));
    let file = SerializedFileReader::new(File::open(folder.0.path().join("o.parquet")).unwrap()).unwrap();
    let leaves = file.metadata().file_metadata().schema_descr().columns().iter();
    let kinds = leaves.map(|leaf| match leaf.logical_type_ref() {
        Some(kind) => format!("{kind:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
        None => leaf.converted_type().to_string(),
    });
    (kinds.collect(), csv(folder, "select * from 'o.parquet'"))
}

#[test]
fn different_values_get_different_text() {
    let folder = Folder::new();
    assert_eq!(csv(&folder, "select null::varchar as a, '' as b, x'' as c"), [r#","","""#]);
    assert_eq!(csv(&folder, "values (''), (null), ('a')"), [r#""""#, "", "a"]);
    assert_eq!(
        csv(&folder, r"values (['a, b', 'NULL']), (['a', 'b', null]), (['']), ([]), ([' it''s\'])"),
        [r#""['a, b', 'NULL']""#, r#""[a, b, NULL]""#, "['']", "[]", r"[' it\'s\\']"]
    );
    let nested = "select named_struct('a: b', 'c}', 'd', 1) as s, map([1, 2], ['x: y', null]) as m, -'inf'::float as f";
    assert!(folder.text("query", Some(nested)).contains("│ {'a: b': 'c}', d: 1} │ {1: 'x: y', 2: NULL} │"));
    assert_eq!(
        folder.text("query --format json", Some(nested)),
        r#"[{"s":{"a: b":"c}","d":1},"m":{"1":"x: y","2":null},"f":"-Infinity"}]"#.to_owned() + "\n"
    );
    for format in ["json", "jsonl", "parquet"] {
        let twice = Some("select * from (select 1 as a) l, (select 2 as a) r");
        folder.fails(&format!("query --format {format}"), twice, &["two columns are named a"]);
    }
}

#[test]
fn a_decimal_keeps_all_its_digits() {
    let values = Decimal128Array::from(vec![12 * 10_i128.pow(37), -5]).with_precision_and_scale(38, 18).unwrap();
    let folder = table_of(values, None);
    assert_eq!(csv(&folder, "select x from v"), ["120000000000000000000.000000000000000000", "-0.000000000000000005"]);
    folder.fails("query --output o.parquet", Some("select x from v"), &["column x", "overflow"]);
}

#[test]
fn every_date_and_timestamp_has_a_text_form() {
    let days = table_of(Date32Array::from(vec![i32::MAX, -i32::MAX, i32::MAX - 1, 1 - i32::MAX, 2_932_897]), None);
    assert_eq!(
        csv(&days, "select x from v"),
        ["infinity", "-infinity", "+5881580-07-10", "-5877641-06-25", "+10000-01-01"]
    );
    assert!(days.text("query --format json", Some("select [x] l from v")).starts_with(r#"[{"l":["infinity"]}"#));

    let moments = || TimestampMicrosecondArray::from(vec![i64::MAX, -i64::MAX, i64::MAX - 1, -62_135_596_800_000_000]);
    assert_eq!(
        csv(&table_of(moments(), None), "select x from v"),
        ["infinity", "-infinity", "+294247-01-10T04:00:54.775806", "0001-01-01T00:00:00"]
    );
    assert_eq!(
        csv(&table_of(moments().with_timezone("Asia/Tokyo"), None), "select x from v")[2..],
        ["+294247-01-10T13:00:54.775806+09:00", "0001-01-01T00:00:00Z"]
    );
    assert_eq!(
        csv(&table_of(Time64MicrosecondArray::from(vec![86_400_000_000]), None), "select x from v"),
        ["24:00:00"]
    );
}

#[test]
fn a_uuid_stays_one() {
    let values = FixedSizeBinaryArray::try_from_iter([Vec::from_iter(240..=255)].into_iter()).unwrap();
    let (kinds, rows) = parquet_rows(&table_of(values, Some("arrow.uuid")), "select x from v");
    assert_eq!([kinds, rows], [["Uuid"], ["f0f1f2f3-f4f5-f6f7-f8f9-fafbfcfdfeff"]]);
}

#[test]
fn parquet_gets_types_that_other_readers_know() {
    let folder = Folder::new();
    let sql = "select [arrow_cast(86400000, 'Date64')] as d, arrow_cast(1700000000, 'Timestamp(Second, None)') as t, \
               named_struct('at', arrow_cast(61::int, 'Time32(Second)')) as s, interval '1 month 2 days 3 seconds' as i";
    let (kinds, rows) = parquet_rows(&folder, sql);
    assert_eq!(kinds, ["Date", "Timestamp", "Time", "INTERVAL"]);
    assert_eq!(rows, ["[1970-01-02],2023-11-14T22:13:20,{at: 00:01:01},1 mons 2 days 3.000000000 secs"]);
    for (value, mention) in [
        ("arrow_cast(1, 'Date64')", "time of day"),
        ("arrow_cast(9000000000000000000, 'Timestamp(Second, None)')", "verflow"),
        ("interval '-1 day'", "negative"),
        ("interval '1 microsecond'", "millisecond"),
    ] {
        folder.fails("query --output o.parquet", Some(&format!("select {value} as x")), &["column x", mention]);
    }
}

#[test]
fn no_columns_still_make_an_arrow_stream() {
    let stream = from_ipc(&Folder::new().bytes("query --format arrow", Some("create table m as select 1")));
    assert_eq!((stream.num_columns(), stream.num_rows()), (0, 0));
}

#[test]
fn a_result_that_looks_like_a_plan_keeps_to_its_rows() {
    let sql = Some("select 'a' as plan_type, value::varchar as plan from range(100) order by value");
    assert_eq!(Folder::new().text("query --max-rows 2", sql), "a\n  0\n⋮\na\n  99\nShowing 2 of 100 rows.\n");
}
