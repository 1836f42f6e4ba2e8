//! A write that does not finish leaves nothing, and none replaces or reaches what it was not asked to.

use std::fs::{Permissions, create_dir_all, set_permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use pagescan_protocol::api::WorkerApi;
use pagescan_protocol::writing::{WriteStep, WriteTarget};

use super::{FAILS_LATE, files_below, tight, value, writable};
use crate::rig::{Client, RUNTIME, Rig, assert_mentions};

const OVERWRITE: &str = "options (overwrite true)";

#[track_caller]
fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_failed_write_leaves_the_place_as_it_was() {
    let rig = writable();
    for worker in [rig.worker(None, None) as _, rig.served(None, |own| own)] {
        let client = Client::with(vec![worker], tight());
        for target in ["'out/old/'", "'out/old.parquet'"] {
            client.query(&format!("copy (select 7) to {target} {OVERWRITE}"));
        }
        let before = files_below(&rig.path(""));
        for target in ["'out/new/'", "'out/new.parquet'", "'out/old/' partitioned by (k)", "'out/old.parquet'"] {
            assert_mentions(client.error(&format!("copy ({FAILS_LATE}) to {target} {OVERWRITE}")), &["by zero"]);
            assert_eq!(files_below(&rig.path("")), before);
        }
        assert_eq!(value(&client, "select * from 'out/'"), "7 7");
    }
}

#[test]
fn a_running_write_is_unseen_and_alone_and_a_cancelled_one_is_gone() {
    let rig = writable();
    for worker in [rig.worker(None, None) as _, rig.served(None, |own| own)] {
        let client = Client::with(vec![worker], tight());
        let query = RUNTIME.block_on(client.0.plan("copy (select * from range(1000000000000)) to 'out/a/'")).unwrap();
        let running = RUNTIME.block_on(async { query.run() });
        eventually(|| !files_below(&rig.path("")).is_empty());
        assert_mentions(client.error("select * from 'out/'"), &["no files"]);
        assert!(!files_below(&rig.path(""))[0].ends_with(".parquet"));
        assert_mentions(client.error("copy (select 1) to 'out/a'"), &["another COPY"]);
        assert!(query.cancel() && RUNTIME.block_on(running.try_collect::<Vec<_>>()).is_err());
        eventually(|| rig.path("out").read_dir().unwrap().count() == 0);
    }
}

#[test]
fn what_a_killed_writer_left_is_cleared_by_the_next() {
    let rig = writable();
    let client = rig.client(None);
    client.query("copy (select 1) to 'out/left/'");
    create_dir_all(rig.path("out/.a.pagescan-draft")).unwrap();
    std::fs::rename(rig.path("out/left"), rig.path("out/.a.pagescan-draft/new")).unwrap();
    client.query("copy (select 2 as v) to 'out/a/'");
    assert_eq!((value(&client, "select * from 'out/'"), files_below(&rig.path("")).len()), ("2".to_owned(), 1));
}

#[test]
fn only_a_plain_table_is_overwritten_and_only_on_request() {
    let rig = writable();
    let client = rig.client(None);
    create_dir_all(rig.path("out/a")).unwrap();
    for (target, mode) in [("out/a", 0o750), ("out/a.parquet", 0o600)] {
        client.query(&format!("copy (select 1 as v) to '{target}'"));
        client.query(&format!("create index on '{target}'"));
        set_permissions(rig.path(target), Permissions::from_mode(mode)).unwrap();
        let again = format!("copy (select v + 1 as v from '{target}') to '{target}'");
        assert_mentions(client.error(&again), &[target, "there already", "overwrite"]);
        client.query(&format!("{again} {OVERWRITE}"));
        assert_eq!(value(&client, &format!("select * from '{target}'")), "2");
        assert_eq!(rig.path(target).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    for (file, target, why) in [
        ("out/b/k=1/notes.txt", "out/b/", "k=1/notes.txt"),
        ("out/c/_delta_log/0.json", "out/c/", "Delta Lake"),
        ("out/c/_delta_log/0.json", "out/c/k=1/", "within a table"),
        ("out/c/_delta_log/0.json", "out/c/more.parquet", "within a table"),
        ("out/f/other/a.parquet", "out/f/", "folder other is no partition"),
        ("out/g/a.parquet", "out/g/_delta_log/", "mark of a Delta"),
        ("out/d", "out/d/", "a file has this name"),
        ("out/e.parquet/a.parquet", "out/e.parquet", "a folder has this name"),
    ] {
        create_dir_all(rig.path(file).parent().unwrap()).unwrap();
        std::fs::write(rig.path(file), "precious").unwrap();
        let before = files_below(&rig.path(""));
        assert_mentions(client.error(&format!("copy (select 1) to '{target}' {OVERWRITE}")), &[why]);
        assert_eq!(files_below(&rig.path("")), before);
    }
}

#[test]
fn a_server_writes_only_where_it_may() {
    let (rig, other) = (writable(), Rig::new());
    assert_mentions(other.client(None).error("copy (select 1) to 'out/a/'"), &["--writable"]);
    create_dir_all(rig.path("out")).unwrap();
    symlink(other.path(""), rig.path("out/away")).unwrap();
    symlink(rig.path(""), rig.path("out/up")).unwrap();
    let (client, absolute) = (rig.client(None), other.path("a/").display().to_string());
    for target in ["a/", "outside/", "out/../a/", "out/away/a/", "out/up/a.parquet", "./", &absolute, "s3://out/a/"] {
        assert_mentions(client.error(&format!("copy (select 1) to '{target}'")), &["--writable"]);
    }
    assert_eq!((files_below(&rig.path("")).len(), other.path("").read_dir().unwrap().count()), (2, 0));
}

#[test]
fn a_write_whose_draft_is_removed_fails() {
    let rig = writable();
    let (worker, (sender, steps)) = (rig.worker(None, None), futures::channel::mpsc::unbounded());
    let target = WriteTarget { location: "out/a.parquet".into(), is_folder: false, may_overwrite: false };
    let writing = RUNTIME.spawn(async move { worker.write(target, steps.boxed()).await });
    let append = |is_last| WriteStep::Append { name: String::new(), bytes: "half".into(), is_last };
    sender.unbounded_send(append(false)).unwrap();
    eventually(|| !files_below(&rig.path("")).is_empty());
    std::fs::remove_dir_all(rig.path("out")).unwrap();
    [append(true), WriteStep::Publish].into_iter().for_each(|step| _ = sender.unbounded_send(step));
    assert_mentions(RUNTIME.block_on(writing).unwrap().unwrap_err(), &["cannot be written"]);
    assert_eq!(files_below(&rig.path("")), [""; 0]);
}
