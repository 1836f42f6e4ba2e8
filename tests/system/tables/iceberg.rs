//! Iceberg tables: which deletes apply to which files, and which metadata is current.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use pagescan_tests::files::pages_of;

use super::logs::iceberg::Kind::{Data, Equality, Orc, Positions, Vector};
use super::logs::iceberg::{LOCATION, commit};
use super::logs::{numbers, put, text, vector};
use crate::rig::{Rig, assert_mentions};

const X: &str = r#"{"id": 1, "name": "x", "type": "long"}"#;
const PART: &str = r#"{"id": 9, "name": "part", "type": "long"}"#;

#[test]
fn an_equality_delete_applies_to_older_files_of_its_partition() {
    let rig = Rig::new();
    for name in ["t/a", "t/b", "t/c"] {
        numbers(&rig, name, &[("x", 1, &[1, 2, -1])]);
    }
    numbers(&rig, "t/ones", &[("once called so", 1, &[1, -1])]);
    numbers(&rig, "t/twos", &[("x", 1, &[2])]);
    numbers(&rig, "t/eights", &[("part", 9, &[8])]);
    let (fields, client) = (format!("{PART}, {X}"), rig.client(None));
    let mut files = vec![(Data, "a", 1, Some(7)), (Data, "b", 1, Some(8)), (Data, "c", 2, Some(7))];
    for (id, delete, left) in [
        (1, (Equality(1), "ones", 2, Some(7)), "7 1, 7 2, 7 2, 7 NULL, 8 1, 8 2, 8 NULL"),
        (2, (Equality(1), "twos", 3, None), "7 1, 7 NULL, 8 1, 8 NULL"),
        (3, (Equality(9), "eights", 4, None), "7 1, 7 NULL"),
    ] {
        files.push(delete);
        commit(&rig, id, &fields, &files);
        assert_eq!(text(&client, "select * from 't/'"), left);
    }
    commit(&rig, 4, &fields, &[(Data, "a", 1, None), (Equality(5), "ones", 2, None)]);
    assert_mentions(client.error("select * from 't/'"), &["equality delete", "field 5"]);
}

#[test]
fn positions_and_vectors_delete_from_the_file_that_they_name() {
    let (rig, framed) = (Rig::new(), vector(&[0, 2]));
    numbers(&rig, "t/a", &[("x", 1, &[1, 2, 3])]);
    numbers(&rig, "t/b%20", &[("x", 1, &[4, 5, 6])]);
    let columns: [(&str, ArrayRef); 2] = [
        (
            "file_path",
            Arc::new(StringArray::from_iter_values(["a", "b%20", "gone"].map(|own| format!("{LOCATION}/{own}")))),
        ),
        ("pos", Arc::new(Int64Array::from(vec![0, 1, 2]))),
    ];
    rig.write("t/positions", &RecordBatch::try_from_iter(columns).unwrap(), pages_of(10));
    put(&rig, "t/vector", &framed);
    let files = [
        (Data, "a", 1, None),
        (Data, "b%20", 1, None),
        (Positions, "positions", 1, None),
        (Vector("a", framed.len(), 2), "vector", 2, None),
    ];
    (1..=3).for_each(|id| commit(&rig, id, X, &files[..=id]));
    let client = rig.client(None);
    let clauses = ["version as of 1", "timestamp as of '1970-01-01 00:00:02.5'", ""];
    let versions = clauses.map(|clause| text(&client, &format!("select x from 't/' {clause}")));
    assert_eq!(versions, ["1, 2, 3, 4, 5, 6", "2, 3, 4, 6", "2, 4, 6"]);
    assert_mentions(client.error("select x from 't/' version as of 4"), &["no snapshot 4", "3, 2, 1"]);
    std::fs::remove_file(rig.path("t/vector")).unwrap();
    assert_mentions(rig.client(None).error("select x from 't/'"), &["t/vector", "missing"]);
}

#[test]
fn a_column_that_a_file_lacks_has_its_default() {
    let rig = Rig::new();
    numbers(&rig, "t/old", &[("x", 1, &[1]), ("y", 2, &[10])]);
    numbers(&rig, "t/new", &[("x", 1, &[2, 3]), ("y", 3, &[20, -1])]);
    let fields = format!(r#"{X}, {{"id": 3, "name": "y", "type": "long", "initial-default": 5}}"#);
    commit(&rig, 1, &fields, &[(Data, "old", 1, None), (Data, "new", 1, None)]);
    let client = rig.client(None);
    assert_eq!(text(&client, "select * from 't/'"), "1 5, 2 20, 3 NULL");
    assert_eq!(text(&client, "select x from 't/' where y = 5"), "1");
}

#[test]
fn the_current_metadata_is_never_guessed() {
    let (rig, names) = (Rig::new(), ["a", "b"]);
    for (id, name) in (1..).zip(names) {
        numbers(&rig, &format!("t/{name}"), &[("x", 1, &[id as i64])]);
        commit(&rig, id, X, &[(Data, name, 1, None)]);
    }
    let client = rig.client(None);
    put(&rig, "t/metadata/version-hint.text", "1");
    assert_eq!(text(&client, "select x from 't/'"), "2", "a hint may lag behind a commit");
    std::fs::remove_file(rig.path("t/metadata/version-hint.text")).unwrap();
    put(&rig, "t/metadata/00002-rival.metadata.json", r#"{"format-version": 4}"#);
    assert_mentions(client.error("select x from 't/'"), &["00002-rival", "v2.metadata.json"]);
    assert_eq!(text(&client, "select x from 't/metadata/v1.metadata.json'"), "1");
    assert_mentions(client.error("select x from 't/metadata/00002-rival.metadata.json'"), &["format version 4"]);
}

#[test]
fn what_cannot_be_read_right_is_refused_by_name() {
    let rig = Rig::new();
    numbers(&rig, "t/a", &[("x", 1, &[1])]);
    rig.write("t/bare", &crate::rig::column("x", Int64Array::from(vec![1])), pages_of(10));
    let (fields, client) = (format!(r#"{X}, {{"id": 2, "name": "shape", "type": "geometry"}}"#), rig.client(None));
    let cases =
        [(Orc, "a", "ORC"), (Data, "../../a", "outside"), (Data, "bare", "no name mapping"), (Data, "a", "geometry")];
    for (id, (kind, name, cause)) in (1..).zip(cases) {
        commit(&rig, id, &fields, &[(kind, name, 1, None)]);
        assert_mentions(client.error("select * from 't/'"), &[cause]);
    }
    assert_eq!(text(&client, "select x from 't/'"), "1");
}

/// Snapshot 1 has the file `a`, and snapshot 2 has `b` too.
fn two_snapshots() -> Rig {
    let rig = Rig::new();
    (1..).zip(["t/a", "t/b"]).for_each(|(value, path)| numbers(&rig, path, &[("x", 1, &[value])]));
    commit(&rig, 1, X, &[(Data, "a", 1, None)]);
    commit(&rig, 2, X, &[(Data, "a", 1, None), (Data, "b", 2, None)]);
    rig
}

#[test]
fn a_later_file_with_a_lower_number_is_not_passed_over() {
    let rig = two_snapshots();
    std::fs::rename(rig.path("t/metadata/v2.metadata.json"), rig.path("t/metadata/00000-new.metadata.json")).unwrap();
    let client = rig.client(None);
    assert_mentions(client.error("select x from 't/'"), &["v1.metadata.json", "00000-new"]);
    assert_eq!(text(&client, "select x from 't/metadata/00000-new.metadata.json'"), "1, 2");
}

#[test]
fn a_manifest_list_with_fewer_files_than_its_snapshot_is_refused() {
    let (rig, path) = (two_snapshots(), "t/metadata/v2.metadata.json");
    let stated = std::fs::read_to_string(rig.path(path)).unwrap();
    put(
        &rig,
        path,
        stated.replace(r#""snapshot-id": 2,"#, r#""snapshot-id": 2, "summary": {"total-data-files": "2"},"#),
    );
    assert_eq!(text(&rig.client(None), "select x from 't/'"), "1, 2");
    std::fs::copy(rig.path("t/metadata/snap-1.avro"), rig.path("t/metadata/snap-2.avro")).unwrap();
    assert_mentions(rig.client(None).error("select x from 't/'"), &["1 of 2 files"]);
}
