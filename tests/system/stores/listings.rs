//! A URL names the same files as a path does.

use arrow::array::Int32Array;
use pagescan_tests::files::pages_of;

use super::{assert_sums, lake, set_variables, write_ids};
use crate::rig::{Client, Rig, assert_mentions, column};

/// The files hold 1, 2, 4 and so on, so that a sum tells which were read.
fn write(rig: &Rig, paths: &[&str]) {
    for (at, path) in paths.iter().enumerate() {
        rig.write(path, &column("x", Int32Array::from(vec![1 << at])), pages_of(10));
    }
}

fn sum(location: &str) -> String {
    format!("select sum(x) from '{location}'")
}

#[test]
fn folders_globs_and_hidden_names_are_as_on_a_drive() {
    let (rig, store) = lake();
    write(
        &rig,
        &[
            "t/a",
            "t/_b",
            "t/s/c",
            "t/_tmp/d",
            "t/.old/e",
            "t/f._COPYING_",
            "t/s/u/g",
            "t2/h",
            "r [1]/i %20+#é",
            "r 1/j",
        ],
    );
    store.state().folder_markers = ["t/", "t/s/", "t/empty/", "t/a/", "t/s/deep/", "t/none/"].map(String::from).into();
    let client = rig.client(None);
    let cases = [
        ("t", 69),
        ("t/", 69),
        ("t/a", 1),
        ("t/_b", 2),
        ("t/*", 69),
        ("t/_*", 10),
        ("t/*/c", 4),
        ("t/**/g", 64),
        ("t*/{a,h}", 129),
        ("t/_tmp/", 8),
        ("r [1]", 256),
        ("r [1]/i*", 256),
        ("r [12]/", 512),
        ("./", 965),
    ];
    for (location, expected) in cases {
        for location in [location.to_owned(), format!("s3://lake/{}", location.trim_start_matches("./"))] {
            assert_eq!(client.query(&sum(&location)).0, [[expected.to_string()]], "{location}");
        }
    }
    for missing in ["s3://lake/none/", "s3://lake/t/z*", "s3://lake/t/empty/"] {
        assert_mentions(client.error(&sum(missing)), &[missing, "no such file"]);
    }
    std::fs::write(rig.path("t/cut"), "").unwrap();
    assert_mentions(client.error(&sum("s3://lake/t/")), &["s3://lake/t/cut", "empty"]);
}

#[test]
fn partitions_are_the_folders_below_the_location() {
    let (rig, _store) = lake();
    write(&rig, &["t/y=1/m=a/f", "t/y=1/m=b%2Fc/f", "t/y=2/m=a/f"]);
    let client = rig.client(None);
    for location in ["t/", "t", "t/y=1/", "t/*/m=a/*"] {
        let rows = |start| client.query(&format!("select * from '{start}{location}' order by x")).0;
        assert_eq!(rows("s3://lake/"), rows(""), "{location}");
    }
    assert_eq!(client.query("select y, m from 's3://lake/t/' where x = 2").0, [["1", "b/c"]]);
}

#[test]
fn a_table_with_a_log_is_not_read_as_a_folder() {
    let markers = [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark"),
    ];
    for (marker, kind) in markers {
        let (rig, _store) = lake();
        write(&rig, &["all/t/day=1/a", &format!("all/t/{marker}"), "all/plain/metadata/b"]);
        let client = rig.client(None);
        for location in ["all/", "all/t/day=1/", "all/t/*/a", "all/*/day=1/*"] {
            assert_mentions(client.error(&sum(&format!("s3://lake/{location}"))), &[kind]);
        }
        for (location, expected) in [("all/t/day=1/a", "1"), ("all/plain/", "4"), ("all/*/*/b", "4")] {
            assert_eq!(client.query(&sum(&format!("s3://lake/{location}"))).0, [[expected]], "{location}");
        }
    }
}

#[test]
fn a_file_that_databricks_has_replaced_is_refused() {
    let (rig, _store) = lake();
    write(&rig, &["t/part-tid-1-a", "t/part-tid-2-b"]);
    std::fs::write(rig.path("t/_committed_2"), r#"{"added": ["part-tid-2-b"], "removed": ["part-tid-1-a"]}"#).unwrap();
    let client = rig.client(None);
    assert_mentions(client.error(&sum("s3://lake/t/")), &["part-tid-1-a", "VACUUM"]);
    std::fs::remove_file(rig.path("t/part-tid-1-a")).unwrap();
    assert_eq!(client.query(&sum("s3://lake/t/")).0, [["2"]]);
}

#[test]
fn a_listing_that_ends_early_is_an_error() {
    let (rig, store) = lake();
    write(&rig, &["t/a", "t/b", "t/c", "t/d"]);
    for page in [
        "<Error><Code>InternalError</Code></Error>",
        "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
    ] {
        store.state().later_pages = Some(page);
        assert_mentions(rig.client(None).error(&sum("s3://lake/t/")), &["s3://lake/t/", "part of a listing"]);
    }
}

#[test]
fn two_workers_listings_are_not_added_up() {
    let (rig, store) = lake();
    write(&rig, &["t/old"]);
    let client = Client::over(vec![rig.served(None, |worker| worker), rig.served(None, |worker| worker)]);
    store.state().renaming = Some(("t/old".to_owned(), "t/new".to_owned()));
    assert_eq!(client.query(&sum("s3://lake/t/")).0, [["1"]]);
    assert!(rig.path("t/new").exists());
}

#[test]
fn an_endpoint_of_one_bucket_serves_no_other() {
    let (mut rig, store) = lake();
    let variables = [
        ("AWS_ENDPOINT_URL", &*store.endpoint),
        ("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true"),
        ("AWS_SKIP_SIGNATURE", "true"),
    ];
    set_variables(&mut rig.settings, &variables);
    assert_mentions(rig.client(None).error(&sum("s3://lake/t/")), &["bucket's name"]);
}

#[test]
fn a_folder_that_gains_a_log_is_read_through_it() {
    use crate::tables::logs::delta::{add, commit, long, metadata, protocol};

    let (rig, store) = lake();
    (0..40).for_each(|at| _ = write_ids(&rig, &format!("t/{at}"), at..at + 1));
    let client = rig.client(None);
    let logs_sought = || store.state().requests.iter().filter(|request| request.contains("t%2F_delta_log")).count();
    assert_sums(&client, 0..40);
    assert_sums(&client, 0..40);
    assert_eq!(logs_sought(), 1);
    let head = [protocol("deletionVectors"), metadata(&[long("id"), long("twice")], &[])];
    commit(&rig, 0, &Vec::from_iter(head.into_iter().chain((0..20).map(|at| add(&at.to_string(), "")))));
    assert_sums(&client, 0..20);
}
