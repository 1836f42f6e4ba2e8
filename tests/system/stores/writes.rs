//! `COPY` to a store, which can move no folder into place.

use super::lake;
use super::mock::MockStore;
use crate::rig::{Client, Rig, assert_mentions};
use crate::writing::{FAILS_LATE, files_below, tight, value};

const THREE: &str = "copy (select value as k, 2 as v from range(3)) to 's3://lake/out/t/' partitioned by (k) \
                     options (overwrite true)";
const SUM: &str = "select sum(v) from 's3://lake/out/t/'";

/// The table `out/t/` has one row.
fn with_table() -> (Rig, MockStore, Client) {
    let (mut rig, store) = lake();
    rig.settings.writable = vec!["s3://lake/out".into()];
    let client = Client::with(vec![rig.worker(None, None)], tight());
    client.query("copy (select 1 as v) to 's3://lake/out/t/'");
    (rig, store, client)
}

#[test]
fn nothing_is_overwritten_unless_asked_or_written_beyond_what_is_allowed() {
    let (rig, _store, client) = with_table();
    client.query("copy (select 1 as v) to 's3://lake/out/a.parquet'");
    for (target, why) in [
        ("s3://lake/out/t", "there already"),
        ("s3://lake/out/a.parquet", "there already"),
        ("s3://lake/out/a.parquet/", "a file has this name"),
        ("s3://lake/outer/", "--writable"),
        ("out/b/", "--writable"),
    ] {
        assert_mentions(client.error(&format!("copy (select 5 as v) to '{target}'")), &[target, why]);
    }
    client.query("copy (select 3 as v) to 's3://lake/out/a.parquet' options (overwrite true)");
    client.query(THREE);
    assert_eq!(
        (value(&client, "select sum(v) from 's3://lake/out/'"), files_below(&rig.path("")).len()),
        ("9".into(), 4)
    );
}

#[test]
fn a_failed_write_leaves_neither_objects_nor_uploads() {
    let (rig, store, client) = with_table();
    let before = files_below(&rig.path(""));
    let wide = FAILS_LATE.replace(" from", ", md5(cast(value as text)) from");
    let failing = format!("copy ({wide}) to 's3://lake/out/t/' options (overwrite true, compression none)");
    assert_mentions(client.error(&failing), &["by zero"]);
    assert!(store.state().requests.iter().any(|request| request.contains("partNumber")));
    store.state().completions = Some(2);
    assert_mentions(client.error(THREE), &["s3://lake/out/t/", "AccessDenied"]);
    assert_eq!((files_below(&rig.path("")), store.state().uploads.len()), (before, 0));
    assert_eq!(value(&client, SUM), "1");
}

#[test]
fn a_folder_that_is_left_half_changed_is_not_read() {
    for completions in [2, 3] {
        let (_rig, store, client) = with_table();
        store.state().completions = Some(completions);
        store.state().refuses_deletes = true;
        assert_mentions(client.error(THREE), &["AccessDenied", "out/t/_pagescan_writing/mark stays"]);
        for location in ["out/t/", "out/", "out/t/k=1/", "out/t/*/*.parquet"] {
            assert_mentions(client.error(&format!("select * from 's3://lake/{location}'")), &["has not finished"]);
        }
        assert_mentions(client.error(THREE), &["has not finished"]);
    }
}

#[test]
fn a_writer_knows_its_own_mark() {
    let (_rig, store, client) = with_table();
    store.state().lost_answers = 1;
    client.query(THREE);
    assert_eq!((value(&client, SUM), store.state().lost_answers), ("6".into(), 0));
}

#[test]
fn a_long_listing_does_not_mix_a_result_with_what_it_replaces() {
    let (rig, store, client) = with_table();
    let name = |number: usize, id: u8| format!("out/t/part-{number:05}-{id:016}.parquet");
    let first = rig.path("out/t").join(&files_below(&rig.path("out/t"))[0]);
    (0..1001).for_each(|number| _ = std::fs::copy(&first, rig.path(name(number, 1))).unwrap());
    std::fs::remove_file(first).unwrap();
    store.state().page = 1000;
    // The first page has the old name, and the second the new one.
    store.state().renaming = Some((name(0, 1), name(2000, 2)));
    assert_eq!(value(&client, "select count(*) from 's3://lake/out/t/'"), "1001");
}
