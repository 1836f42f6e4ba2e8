//! A table with a log is never read from an older copy of that log, or without it.

use std::fs::{create_dir_all, remove_file, write};

use crate::rig::{CREATE, Rig, assert_mentions};

const COUNT: &str = "select count(*) from t";

/// Each version has one file more. Both disks have the files 0, 3 and 6.
fn commit(rig: &Rig, disk: usize, version: usize) -> std::path::PathBuf {
    let schema = r#"{\"type\": \"struct\", \"fields\": [{\"name\": \"id\", \"type\": \"long\", \"metadata\": {}}]}"#;
    let lines = [
        r#"{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}"#.to_owned(),
        format!(r#"{{"metaData": {{"id": "one", "schemaString": "{schema}", "partitionColumns": []}}}}"#),
        format!(r#"{{"add": {{"path": "{}.parquet"}}}}"#, version * 3),
    ];
    let path = rig.path(format!("disk{disk}/t/_delta_log/{version:020}.json"));
    create_dir_all(path.parent().unwrap()).unwrap();
    write(&path, lines.join("\n")).unwrap();
    path
}

#[test]
fn the_newest_copy_of_a_log_is_missed_also_by_a_new_coordinator() {
    let rig = Rig::new(100);
    let newest = [(1, 0), (0, 0), (0, 1)].map(|(disk, version)| commit(&rig, disk, version))[2].clone();
    let (mut workers, coordinator) = ([0, 1].map(|disk| rig.worker(disk, "")), rig.start("coordinator"));
    coordinator.client().run(CREATE).unwrap();
    assert_eq!(coordinator.client().run(COUNT).unwrap(), [200]);
    workers[0].kill();
    let later = rig.start("coordinator");
    assert_mentions(later.client().error(COUNT), &["t/_delta_log/ up to version 1", "node0", "away"]);
    assert_mentions(later.client().error("select count(*) from 't'"), &["node0", "away"]);

    remove_file(newest).unwrap();
    workers[0] = rig.worker(0, "");
    assert_mentions(later.client().error(COUNT), &["up to version 1", "has started without"]);

    // A commit that arrives while the worker is down is no loss.
    workers[0].kill();
    for (disk, version) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
        commit(&rig, disk, version);
    }
    assert_eq!(later.client().run(COUNT).unwrap(), [300]);
    workers[0] = rig.worker(0, "");
    assert_eq!(later.client().run(COUNT).unwrap(), [300]);
    assert!(!workers[0].log().contains("lacks"), "{}", workers[0].log());
}

#[test]
fn files_do_not_pass_for_a_plain_folder_while_their_log_is_away() {
    let rig = Rig::new(100);
    commit(&rig, 0, 0);
    let (mut holder, coordinator) = (rig.worker(0, ""), rig.start("coordinator"));
    coordinator.client().run(CREATE).unwrap();
    let _other = rig.worker(1, "");
    assert_mentions(coordinator.client().error(COUNT), &["not its log"]);
    holder.kill();
    assert_mentions(coordinator.client().error(COUNT), &["t/_delta_log/", "node0", "away"]);
}
