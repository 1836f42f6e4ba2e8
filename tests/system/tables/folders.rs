//! Which files a folder gives a table, among all that writers and their owners leave in it.

use std::os::unix::fs::symlink;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use pagescan_coordinator::Settings;
use pagescan_tests::files::pages_of;

use crate::rig::{Client, RUNTIME, Rig, assert_mentions, column};

/// The files hold 1, 2, 4 and so on, so that a sum tells which were read.
fn with_files(paths: &[&str]) -> (Rig, Client) {
    let rig = Rig::new();
    for (at, path) in paths.iter().enumerate() {
        rig.write(path, &column("x", Int32Array::from(vec![1 << at])), pages_of(10));
    }
    let client = rig.client(None);
    (rig, client)
}

fn touch(rig: &Rig, path: &str, content: &str) {
    std::fs::create_dir_all(rig.path(path).parent().unwrap()).unwrap();
    std::fs::write(rig.path(path), content).unwrap();
}

fn sum(client: &Client, location: &str) -> u32 {
    client.query(&format!("select sum(x) from '{location}'")).0[0][0].parse().unwrap()
}

fn refusal(client: &Client, location: &str) -> String {
    client.error(&format!("select count(*) from '{location}'"))
}

#[test]
fn hidden_names_count_only_as_partitions_or_when_asked_for() {
    let (rig, client) = with_files(&["t/a", "t/_b", "t/_k=1/c", "t/_tmp/d", "t/.old/_e", "t/f._COPYING_", "t/_tmp/_g"]);
    touch(&rig, "t/_k=1_$folder$", "");
    touch(&rig, "t/_new.k=1/h", "half a file");
    let cases =
        [("t/", 5), ("t/*", 5), ("t/**", 5), ("t/{a,_b}", 3), ("t/_t*/", 8), ("t/.*/_*", 16), ("t/**/_[be]", 2)];
    for (location, expected) in cases {
        assert_eq!(sum(&client, location), expected, "{location}");
    }
}

#[test]
fn a_folder_may_have_wildcards_in_its_name() {
    let (_rig, client) = with_files(&["t/run [old]/a", "t/run o/b", "t/{x}/k=1/c"]);
    assert_eq!(["t/run [old]/*", "t/run [no]/*", "t/{x}/k=*/"].map(|glob| sum(&client, glob)), [1, 2, 4]);
}

#[test]
fn a_link_to_files_that_are_listed_adds_none() {
    let (rig, client) = with_files(&["t/v1/a", "t/v2/a", "store/blob", "store/v3/a"]);
    let links = [("t/latest", "v2"), ("t/one", "v1/a"), ("t/v3", "../store/v3"), ("t/next", "v3/")];
    for (link, target) in links.into_iter().chain([("t/b", "../store/blob"), ("t/c", "../store/blob")]) {
        symlink(target, rig.path(link)).unwrap();
    }
    assert_eq!(["t/", "t/latest/", "t/{latest,v1}/"].map(|location| sum(&client, location)), [19, 2, 3]);
    symlink("..", rig.path("t/v1/up")).unwrap();
    assert_mentions(refusal(&client, "t/"), &["t/v1/up", "above it"]);
}

#[test]
fn links_to_one_place_outside_count_once() {
    let (rig, client) = with_files(&["t/a", "ext/v=2/a", "ext/b"]);
    let folders = [("t/v=2", "../ext/v=2"), ("t/latest", "../ext/v=2"), ("t/newest", "../ext/v=2/")];
    for (link, target) in folders.into_iter().chain([("t/b", "../ext/b"), ("t/also", "../ext/b")]) {
        symlink(target, rig.path(link)).unwrap();
    }
    assert_eq!(["t/", "t/*est/"].map(|location| sum(&client, location)), [7, 2]);
    assert_eq!(client.query("select x from 't/' where v = 2").0, [["2"]]);
}

#[test]
fn a_worker_that_cannot_list_its_share_fails_the_query() {
    let ((first, _), (second, _)) = (with_files(&["t/a"]), with_files(&["drive/t/b"]));
    symlink("drive/t", second.path("t")).unwrap();
    let client = Client::over(vec![first.worker(None, None), second.worker(None, None)]);
    assert_eq!(sum(&client, "t/"), 2);

    std::fs::remove_dir_all(second.path("drive")).unwrap();
    for location in ["t/", "t", "t/*", "*/a"] {
        assert_mentions(refusal(&client, location), &["t: ", "link leads nowhere"]);
    }
    std::fs::remove_dir_all(second.path("")).unwrap();
    std::fs::create_dir(second.path("")).unwrap();
    assert_mentions(refusal(&client, "t/"), &["another folder now"]);
}

#[test]
fn a_table_with_a_log_is_never_read_as_a_folder() {
    for (marker, name) in [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/00001-4ec57ff1.metadata.json", "Iceberg"),
        ("metadata/version-hint.text", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "_spark_metadata"),
    ] {
        let (rig, client) = with_files(&["all/t/data/k=1/a.parquet", "all/plain/b.parquet"]);
        touch(&rig, &format!("all/t/{marker}"), "");
        std::fs::create_dir(rig.path("linked")).unwrap();
        symlink("../all/t/data", rig.path("linked/data")).unwrap();
        let within = ["all/t/data/", "all/t/data/k=1/", "all/t/**/*.parquet", "all/t/data/k=1/*.parquet", "linked/"];
        for location in ["all/t/", "all/", "all/*/data/"].into_iter().chain(within) {
            assert_mentions(refusal(&client, location), &[name]);
        }
        assert_mentions(client.error("create index on 'all/t/data/'"), &[name]);
        let job = RUNTIME.block_on(client.0.plan_job(r#"{"location": "all/t/", "rows": [0]}"#));
        assert_mentions(job.err().unwrap(), &[name]);
        assert_eq!(["all/t/data/k=1/a.parquet", "all/*/b.parquet"].map(|location| sum(&client, location)), [1, 2]);
    }
}

#[test]
fn other_layouts_that_keep_old_rows_are_refused() {
    let (rig, client) = with_files(&[
        "hive/base_0000001/a",
        "hive/delta_0000002_0000002_0000/a",
        "duck/ducklake-0198.parquet",
        "paimon/bucket-0/a",
        "plain/base_20240101/a",
        "plain/metadata/a",
    ]);
    touch(&rig, "paimon/schema/schema-0", "");
    touch(&rig, "paimon/snapshot/LATEST", "");
    for (location, name) in [
        ("hive/", "Hive ACID"),
        ("hive/base_0000001/", "Hive ACID"),
        ("duck/", "DuckLake"),
        ("paimon/bucket-0/", "Paimon"),
    ] {
        assert_mentions(refusal(&client, location), &[name]);
    }
    assert_eq!(sum(&client, "plain/"), 48);
}

#[test]
fn files_that_databricks_has_not_committed_are_refused() {
    let (rig, client) = with_files(&["t/part-0-tid-11-a", "t/part-0-tid-22-b"]);
    touch(&rig, "t/_committed_11", r#"{"added":["part-0-tid-11-a"],"removed":[]}"#);
    touch(&rig, "t/_started_22", "");
    assert_mentions(refusal(&client, "t/"), &["part-0-tid-22-b", "VACUUM"]);
    touch(&rig, "t/_committed_22", r#"{"added":["part-0-tid-22-b"],"removed":["part-0-tid-11-a"]}"#);
    assert_mentions(refusal(&client, "t/"), &["part-0-tid-11-a", "VACUUM"]);
    std::fs::remove_file(rig.path("t/part-0-tid-11-a")).unwrap();
    assert_eq!(sum(&client, "t/"), 2);
}

#[test]
fn null_is_text_among_text_unless_its_writer_meant_a_null() {
    let (rig, client) = with_files(&["t/k=a/a", "t/k=NULL/a"]);
    for (file, value, version) in [("t/k=NULL/old", 4, "v1.4.3"), ("t/k=NULL/new", 8, "v1.10.0")] {
        let properties = pages_of(10).set_created_by(format!("DuckDB version {version} (build 0)"));
        rig.write(file, &column("x", Int32Array::from(vec![value])), properties);
    }
    assert_eq!(
        client.query("select sum(x) filter (where k is null), sum(x) filter (where k = 'NULL') from 't/'").0,
        [["4", "10"]]
    );
}

#[test]
fn on_a_server_only_a_quoted_name_is_a_path() {
    let (rig, _) = with_files(&["t/day=1/a", "t/day=2/a"]);
    let client = Client::with(vec![rig.worker(None, None)], Settings { bare_paths: false, ..Settings::default() });
    client.query("create external table t stored as parquet location 't/day=1/'");
    assert_eq!(client.query("select sum(x) from t").0, [["1"]]);
    client.query("drop table t");
    for sql in ["select sum(x) from t", r#"select sum(x) from "t" where 't' = 't'"#, "describe t"] {
        assert_mentions(client.error(sql), &["no table t", "single quotes"]);
    }
    assert_mentions(RUNTIME.block_on(client.0.plan_job(r#"{"table": "t"}"#)).err().unwrap(), &["no table t"]);
    assert_eq!(client.query("select (select sum(x) from 't')").0, [["3"]]);
    assert_eq!(["describe 't'", "create index on t"].map(|sql| client.query(sql).0.len()), [2, 2]);
}

#[test]
fn jobs_and_indexes_find_a_column_in_any_case() {
    let (rig, client) = with_files(&["t/a"]);
    let columns =
        [("X", 2), ("unit", 9)].map(|(name, value)| (name, Arc::new(Int32Array::from(vec![value])) as ArrayRef));
    rig.write("t/b", &RecordBatch::try_from_iter(columns).unwrap(), pages_of(10));
    client.query("create external table narrow (x bigint) stored as parquet location 't/'");
    assert_eq!(client.job(r#"{"table": "narrow", "rows": [1, 0]}"#).0, [["2"], ["1"]]);
    let page = r#"{"file": "t/b", "column": "X", "row_group": 0, "page_ids": [0]}"#;
    assert_eq!(client.job(&format!(r#"{{"location": "t/", "pages": [{page}]}}"#)).0, [["2"]]);
    client.query(r#"create index on 't/' ("X")"#);
    assert_eq!(client.query("select x from 't/' where x = 2").0, [["2"]]);
}
