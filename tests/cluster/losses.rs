//! No file leaves its table unless a running worker saw it go, or an operator said so.

use std::fs::{create_dir, remove_dir, remove_file, rename};
use std::os::unix::fs::symlink;

use pagescan_cluster::registry::etcd_client::GetOptions;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::client::RUNTIME;
use crate::rig::{CREATE, Process, Rig, assert_mentions, eventually};

const COUNT: &str = "select count(*) from t";

fn stop(worker: &mut Process, signal: Signal) {
    worker.signal(signal);
    eventually("it has ended", || worker.ended().is_some());
}

/// As a drive that is not mounted leaves it.
fn empty(rig: &Rig, folder: &str) {
    rename(rig.path(folder), rig.path("unmounted")).unwrap();
    create_dir(rig.path(folder)).unwrap();
}

fn files(rig: &Rig, flags: &str) -> Value {
    serde_json::from_str(&rig.run(&format!("files --format json {flags}")).unwrap()).unwrap()
}

#[test]
fn a_worker_that_starts_without_its_drive_fails_the_queries_that_need_it() {
    for folder in ["disk2", "disk2/t", "disk2/t/more"] {
        let rig = Rig::new(100);
        rig.write(9, "disk2/t/more/only.parquet");
        rig.write(0, "disk0/other/a.parquet");
        let (mut workers, coordinator) = rig.all("");
        workers[2].kill();
        empty(&rig, folder);
        workers[2] = rig.worker(2, "");
        assert_mentions(workers[2].log(), &["WARN", "t/more/only.parquet", "forget --node node2"]);
        // A second start and a new coordinator change nothing.
        stop(&mut workers[2], Signal::INT);
        workers[2] = rig.worker(2, "");
        let later = rig.start("coordinator");
        for client in [coordinator.client(), later.client()] {
            for sql in [COUNT, "select count(*) from 't/*'", "select count(*) from 't/more/'"] {
                assert_mentions(client.error(sql), &["t/more/only.parquet", "node2", "Mount the drive"]);
            }
            assert_eq!(client.run("select count(*) from 'other/'").unwrap(), [100]);
        }
        rename(rig.path("unmounted"), rig.path(folder)).unwrap();
        if folder == "disk2" {
            assert_mentions(later.client().error(COUNT), &["t/more/only.parquet", "restart the worker"]);
            stop(&mut workers[2], Signal::INT);
            workers[2] = rig.worker(2, "");
        }
        assert_eq!(later.client().run(COUNT).unwrap(), [1000]);
        remove_file(rig.path("disk2/t/more/only.parquet")).unwrap();
        assert_eq!(later.client().run(COUNT).unwrap(), [900]);
    }
}

#[test]
fn so_it_does_for_a_folder_that_is_no_table() {
    let rig = Rig::new(100);
    rig.write(9, "disk2/t/only.parquet");
    let (mut workers, coordinator) = ([0, 1, 2].map(|disk| rig.worker(disk, "")), rig.start("coordinator"));
    workers[2].kill();
    empty(&rig, "disk2");
    workers[2] = rig.worker(2, "");
    assert_mentions(coordinator.client().error("select count(*) from 't/'"), &["t/", "node2 had files here"]);
    assert_mentions(rig.run("forget --node node2").unwrap_err(), &["t/", "--yes"]);
    rig.run("forget --node node2 --yes").unwrap();
    assert_eq!(coordinator.client().run("select count(*) from 't/'").unwrap(), [900]);
}

#[test]
fn files_that_were_deleted_while_their_worker_was_stopped_can_be_forgotten() {
    let rig = Rig::new(100);
    ["a", "b", "c", "d"].iter().for_each(|name| rig.write(9, &format!("disk2/t/{name}.parquet")));
    let (mut workers, coordinator) = rig.all("");
    // The worker sees this one go, though no query does.
    remove_file(rig.path("disk2/t/a.parquet")).unwrap();
    stop(&mut workers[2], Signal::INT);
    ["b", "c", "1"].iter().for_each(|name| remove_file(rig.path(format!("disk2/t/{name}.parquet"))).unwrap());
    workers[2] = rig.worker(2, "");
    remove_file(rig.path("disk2/t/d.parquet")).unwrap();
    assert_mentions(coordinator.client().error(COUNT), &["t/b.parquet", "nor of 1 more", "forget --node node2"]);
    let row = |file: &str, running: &str| {
        let copies = running.len().min(1);
        json!({"file": file, "copies": copies, "running": running, "away": "", "missing": "node2"})
    };
    let few = json!([row("t/1.parquet", "node1"), row("t/b.parquet", ""), row("t/c.parquet", "")]);
    eventually("they are listed", || files(&rig, "--max-copies 1") == few);

    rig.run("forget --file t/b.parquet").unwrap();
    let refusal = rig.run("forget --node node2").unwrap_err();
    assert!(refusal.contains("t/c.parquet") && !refusal.contains("t/1.parquet"), "{refusal}");
    assert_mentions(coordinator.client().error(COUNT), &["t/c.parquet"]);
    rig.run("forget --node node2 --yes").unwrap();
    assert_eq!(coordinator.client().run(COUNT).unwrap(), [900]);
    assert!(!rig.run("nodes").unwrap().contains("away"));
}

#[test]
fn a_file_that_no_query_has_seen_is_missed_too() {
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let rig = Rig::new(100);
        let (mut workers, coordinator) = rig.all("");
        drop(coordinator);
        rig.write(9, "disk2/t/new.parquet");
        if signal == Signal::KILL {
            eventually("its worker has listed it", || files(&rig, "").to_string().contains("t/new.parquet"));
        }
        stop(&mut workers[2], signal);
        assert_mentions(rig.start("coordinator").client().error(COUNT), &["t/new.parquet", "node2"]);
    }
}

#[test]
fn forgetting_a_node_needs_a_yes_only_if_files_would_leave() {
    let rig = Rig::new(100);
    let (mut workers, coordinator) = rig.all("");
    stop(&mut workers[2], Signal::INT);
    rig.run("forget --node node2").unwrap();
    assert_eq!(coordinator.client().run(COUNT).unwrap(), [900]);
    stop(&mut workers[1], Signal::INT);
    assert_mentions(
        rig.run("forget --node node1").unwrap_err(),
        &["t/1.parquet", "t/4.parquet", "t/7.parquet", "--yes"],
    );
    assert_mentions(coordinator.client().error(COUNT), &["t/1.parquet"]);
    rig.run("forget --node node1 --yes").unwrap();
    assert_eq!(coordinator.client().run(COUNT).unwrap(), [600]);
}

#[test]
fn a_table_on_part_of_a_folder_does_not_speak_for_the_rest() {
    let rig = Rig::new(100);
    ["disk0/u/y=1/a", "disk2/u/y=1/a", "disk2/u/y=2/c"]
        .iter()
        .for_each(|name| rig.write(9, &format!("{name}.parquet")));
    let (mut workers, coordinator) = rig.all("");
    coordinator.client().run("create external table one stored as parquet location 'u/y=1/'").unwrap();
    coordinator.client().run("create external table some stored as parquet location 'u/*/a.parquet'").unwrap();
    stop(&mut workers[2], Signal::INT);
    let refusal = rig.run("forget --node node2").unwrap_err();
    assert!(refusal.contains("u/y=2/") && !refusal.contains("u/y=1/"), "{refusal}");
}

#[test]
fn a_deep_folder_outside_tables_is_missed_also_through_a_link_or_a_view() {
    let rig = Rig::new(100);
    ["disk2/u/y=1/a", "disk2/u/y=2/c", "disk2/w/y=1/a"]
        .iter()
        .for_each(|name| rig.write(9, &format!("{name}.parquet")));
    symlink("../u/y=2", rig.path("disk2/w/y=2")).unwrap();
    let (mut workers, coordinator) = rig.all("");
    let client = coordinator.client();
    client.run("create view v as select * from 'u/'").unwrap();
    workers[2].kill();
    empty(&rig, "disk2/u/y=2");
    workers[2] = rig.worker(2, "");
    let counts = ["v", "'u/'", "'w/'"].map(|from| format!("select count(*) from {from}"));
    counts.iter().for_each(|sql| assert_mentions(client.error(sql), &["/y=2/", "node2 had files here"]));
    assert_eq!(client.run("select count(*) from 'u/y=1/'").unwrap(), [100]);
    rename(rig.path("unmounted"), rig.path("disk2/u/y=2")).unwrap();
    counts.iter().for_each(|sql| assert_eq!(client.run(sql).unwrap(), [200]));
}

/// A cluster whose worker has started without `t/only.parquet`, which is now at `aside`.
fn missing_one(rig: &Rig) -> ([Process; 3], Process) {
    rig.write(9, "disk2/t/only.parquet");
    let (mut workers, coordinator) = rig.all("");
    stop(&mut workers[2], Signal::INT);
    rename(rig.path("disk2/t/only.parquet"), rig.path("aside")).unwrap();
    workers[2] = rig.worker(2, "");
    (workers, coordinator)
}

#[test]
fn dropping_a_table_gives_up_no_missing_file() {
    let rig = Rig::new(100);
    let (_workers, coordinator) = missing_one(&rig);
    let client = coordinator.client();
    client.run("drop table t").unwrap();
    for sql in [CREATE, &CREATE.replace("'t/'", "'t'"), "select count(*) from 't/'"] {
        assert_mentions(client.error(sql), &["t/only.parquet", "forget --node node2"]);
    }
    rename(rig.path("aside"), rig.path("disk2/t/only.parquet")).unwrap();
    eventually("the dropped table's lists are gone", || !rig.run("files").unwrap().contains(".parquet"));
    client.run(CREATE).unwrap();
    assert_eq!(client.run(COUNT).unwrap(), [1000]);
}

#[test]
fn only_the_lists_of_present_files_have_keys_under_parts() {
    let rig = Rig::new(100);
    let (_workers, coordinator) = missing_one(&rig);
    let under = |prefix: &str| {
        let all = Some(GetOptions::new().with_prefix());
        RUNTIME.block_on(rig.etcd_client().get(format!("/pagescan/{prefix}"), all)).unwrap().take_kvs()
    };
    eventually("digests are stored", || !under("digests/").is_empty());
    // This is what a coordinator that knows no other lists does after any change.
    let named: String = under("lists/").iter().map(|list| list.value_str().unwrap()).collect();
    for part in under("parts/").iter().map(|part| part.key_str().unwrap()) {
        if !named.contains(part.rsplit_once('/').unwrap().1) {
            RUNTIME.block_on(rig.etcd_client().delete(part, None)).unwrap();
        }
    }
    assert_mentions(coordinator.client().error(COUNT), &["t/only.parquet", "forget --node node2"]);
    rig.run("forget --node node2 --yes").unwrap();
    assert_eq!(coordinator.client().run(COUNT).unwrap(), [900]);
}

#[test]
fn an_empty_folder_in_the_place_of_a_tables_deletes_nothing() {
    let rig = Rig::new(100);
    rig.write(9, "disk2/t/only.parquet");
    let (workers, coordinator) = rig.all("");
    let client = coordinator.client();
    let replace = |aside: &str| {
        // Otherwise it might look just when there is no folder.
        workers[2].signal(Signal::STOP);
        rename(rig.path("disk2/t"), rig.path(aside)).unwrap();
        create_dir(rig.path("disk2/t")).unwrap();
        workers[2].signal(Signal::CONT);
    };
    replace("first");
    assert_mentions(client.error(COUNT), &["t/only.parquet", "remove the empty folder"]);
    rename(rig.path("first"), rig.path("disk2/t")).unwrap();
    assert_eq!(client.run(COUNT).unwrap(), [1000]);

    replace("second");
    assert_mentions(client.error(COUNT), &["t/only.parquet"]);
    ["a", "b"].iter().for_each(|name| rig.write(9, &format!("disk2/t/{name}.parquet")));
    eventually("the new version is served", || client.run(COUNT).is_ok_and(|count| count == [1100]));
    ["a", "b"].iter().for_each(|name| remove_file(rig.path(format!("disk2/t/{name}.parquet"))).unwrap());
    assert_eq!(client.run(COUNT).unwrap(), [900]);

    rig.write(9, "disk2/t/c.parquet");
    assert_eq!(client.run(COUNT).unwrap(), [1000]);
    replace("third");
    assert_mentions(client.error(COUNT), &["t/c.parquet"]);
    remove_dir(rig.path("disk2/t")).unwrap();
    assert_eq!(client.run(COUNT).unwrap(), [900]);
}

#[test]
fn a_confirmed_listing_hides_neither_a_new_file_nor_a_lost_one() {
    let rig = Rig::new(1);
    (0..300).for_each(|file| rig.write(file, &format!("disk2/t/many/{file}.parquet")));
    let (mut workers, coordinator) = rig.all("");
    let count_until_confirmed = |rows: i64| {
        (0..4).for_each(|_| assert_eq!(coordinator.client().run(COUNT).unwrap(), [rig.rows + rows]));
    };
    count_until_confirmed(300);
    rig.write(300, "disk2/t/many/300.parquet");
    count_until_confirmed(301);
    rig.write(301, "disk0/t/new.parquet");
    count_until_confirmed(302);
    workers[2].kill();
    assert_mentions(coordinator.client().error(COUNT), &["t/many/0.parquet", "300 more", "node2"]);
    empty(&rig, "disk2/t/many");
    workers[2] = rig.worker(2, "");
    (0..4).for_each(|_| assert_mentions(coordinator.client().error(COUNT), &["t/many/0.parquet", "Mount the drive"]));
}
