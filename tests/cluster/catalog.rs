//! Tables, file lists and nodes in etcd.

use std::sync::Arc;

use pagescan_cluster::registry::etcd_client::GetOptions;
use pagescan_cluster::registry::{Definition, Etcd, Found, Paths, Registry};
use rustix::process::Signal;

use crate::client::{JOINED_SUM, RUNTIME, SUM};
use crate::rig::{CREATE, Rig, assert_mentions, eventually};

/// A node that no worker keeps the lists of.
fn add_node(rig: &Rig, id: &str) {
    let (key, value) = (format!("/pagescan/folders/{id}"), r#"{"last_url":"grpc://127.0.0.1:9"}"#);
    RUNTIME.block_on(rig.etcd_client().put(key, value, None)).unwrap();
}

#[test]
fn coordinators_share_tables_and_a_restart_of_everything_loses_nothing() {
    let mut rig = Rig::new(100);
    let ((workers, first), second) = (rig.all(""), rig.start("coordinator"));
    let (one, other) = (first.client(), second.client());
    other.run(r#"create view "it's / odd" as select id from t where id < 3 and 'a''b' <> '';"#).unwrap();
    one.run(r#"create view v as select id * 2 as twice from "it's / odd""#).unwrap();
    assert_eq!(other.run("select * from v").unwrap(), [0, 2, 4]);
    assert_mentions(other.error(CREATE), &["t exists already"]);
    assert_mentions(other.error("create or replace view v as select * from v"), &["the view v"]);
    assert_mentions(other.error("create table m as values (1)"), &["only external tables and views"]);
    assert_mentions(other.error("drop table v"), &["no table v"]);
    let listed = "select count(*) from information_schema.columns where table_schema = 'public'";
    assert_eq!(other.run(listed).unwrap(), [4]);

    drop((workers, first, second, rig.etcd.take()));
    rig.start_etcd();
    let (_workers, coordinator) = ([0, 1, 2].map(|disk| rig.worker(disk, "")), rig.start("coordinator"));
    let client = coordinator.client();
    assert_eq!((client.run(JOINED_SUM).unwrap(), client.run("select * from v").unwrap()), (rig.sum(), vec![0, 2, 4]));
    client.run("drop table t").unwrap();
    client.run("drop view v").unwrap();
    assert_mentions(client.error("select * from v"), &["no table", "it's / odd"]);
    let left = RUNTIME.block_on(rig.etcd_client().get("/pagescan/", Some(GetOptions::new().with_prefix()))).unwrap();
    let names_its_files = |text: &str| text.contains(r#"["t/",""#) || text.contains(".parquet");
    let mut texts = left.kvs().iter().flat_map(|pair| [pair.key_str().unwrap(), pair.value_str().unwrap()]);
    assert_eq!(texts.find(|text| names_its_files(text)), None);
}

#[test]
fn a_file_whose_replicas_are_away_fails_the_query_until_it_is_forgotten() {
    let rig = Rig::new(100);
    let (mut workers, coordinator) = rig.all("");
    let count = "select count(*) from t";
    rig.write(9, "disk2/t/new.parquet");
    assert_eq!(coordinator.client().run(count).unwrap(), [1000]);
    assert_mentions(rig.run("forget --node node2").unwrap_err(), &["is running"]);
    workers[2].kill();
    assert_mentions(coordinator.client().error(count), &["t/new.parquet", "node2"]);

    eventually("its lease ends", || rig.run("nodes").unwrap().contains("away"));
    let coordinator = rig.start("coordinator");
    let client = coordinator.client();
    assert_mentions(client.error(count), &["t/new.parquet", "node2", "pagescan forget"]);
    assert_mentions(client.error("select count(*) from 't/*.parquet'"), &["node2", "may hold files"]);
    assert_eq!(client.run("select count(*) from 't/0.parquet'").unwrap(), [100]);
    assert_mentions(rig.run("forget --file t/old.parquet").unwrap_err(), &["t/old.parquet"]);
    rig.run("forget --file t/new.parquet").unwrap();
    assert_eq!(client.run(count).unwrap(), [900]);

    // A running worker's word is enough, unless one that is away had the file too.
    ["disk0", "disk1"].iter().for_each(|disk| std::fs::remove_file(rig.path(disk).join("t/0.parquet")).unwrap());
    assert_eq!(client.run(count).unwrap(), [800]);
    std::fs::remove_file(rig.path("disk1/t/1.parquet")).unwrap();
    assert_mentions(client.error(count), &["t/1.parquet"]);
    assert_mentions(rig.run("forget --node node9").unwrap_err(), &["node0, node1, node2"]);
    rig.run("forget --node node2 --yes").unwrap();
    assert_eq!(client.run("select count(*) from 't/*.parquet'").unwrap(), [700]);
}

#[test]
fn another_node_at_a_lost_ones_address_does_not_speak_for_it() {
    let rig = Rig::new(100);
    rig.write(9, "disk2/t/only.parquet");
    let (mut workers, coordinator) = rig.all("");
    workers[2].kill();
    let _other = rig.start(&format!("worker --data-dir disk0 --listen {}", workers[2].url.replace("grpc://", "")));
    assert_mentions(coordinator.client().error(SUM), &["t/only.parquet"]);
    assert_mentions(rig.run("worker --data-dir disk2 --node-id node1").unwrap_err(), &[&workers[1].url, "--node-id"]);
}

#[test]
fn queries_go_on_while_etcd_is_away() {
    let mut rig = Rig::new(100);
    let (mut workers, coordinator) = rig.all("");
    let (client, count) = (coordinator.client(), "select count(*) from t");
    rig.etcd.as_ref().unwrap().signal(Signal::STOP);
    assert_eq!(client.run(JOINED_SUM).unwrap(), rig.sum());
    rig.etcd = None;
    rig.write(9, "disk2/t/new.parquet");
    assert_eq!(client.run(count).unwrap(), [1000]);
    assert_mentions(client.error("create view v as select 1"), &["etcd"]);
    workers[2].kill();
    assert_mentions(client.error(count), &["t/new.parquet"]);

    rig.start_etcd();
    let later = rig.start("coordinator");
    eventually("the new file is on record", || {
        later.client().run(count).is_err_and(|error| error.message().contains("t/new.parquet"))
    });
    eventually("tables can be made again", || client.run("create view v as select 1").is_ok());
}

#[test]
fn workers_whose_leases_end_while_etcd_is_frozen_go_on_serving() {
    let rig = Rig::new(100);
    let (workers, coordinator) = rig.all("");
    let (client, mut etcd) = (coordinator.client(), rig.etcd_client());
    rig.etcd.as_ref().unwrap().signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(12));
    rig.etcd.as_ref().unwrap().signal(Signal::CONT);
    assert_eq!(client.run(SUM).unwrap(), rig.sum());
    // Whether the thaw ends the leases is a race, so here they are ended for certain.
    for lease in RUNTIME.block_on(etcd.leases()).unwrap().leases() {
        _ = RUNTIME.block_on(etcd.lease_revoke(lease.id()));
    }
    eventually("all have joined again", || {
        assert_eq!((client.run(SUM).unwrap(), client.run(JOINED_SUM).unwrap()), (rig.sum(), rig.sum()));
        workers.iter().all(|worker| worker.log().contains("joins again")) && !rig.run("nodes").unwrap().contains("away")
    });
}

#[test]
fn a_list_of_a_hundred_thousand_files_fits_and_grows_by_one_part() {
    let rig = Rig::new(1);
    ["node0", "node1"].iter().for_each(|id| add_node(&rig, id));
    let path = |at: usize| {
        Arc::from(format!(
            "t/day={:04}/part-{at:06}-0c1d5a7e-93b4-4c2f-8a61-7f3e9b0d2c45.c000.snappy.parquet",
            at / 100
        ))
    };
    let mut etcd = rig.etcd_client();
    RUNTIME.block_on(async {
        let store = Arc::new(Etcd::new(&[rig.etcd_url()], "/pagescan", None).await.unwrap());
        let registry = Registry::open(store.clone()).await.unwrap();
        registry.define("t", |_| Ok(Some(Definition::Parquet { location: "t/".into() }))).await.unwrap();
        for (files, most_written) in [(100_000, 300), (100_001, 4)] {
            let paths: Paths = (0..files).map(path).collect();
            let before = etcd.status().await.unwrap().header().unwrap().revision();
            registry
                .note_lists(
                    "t/",
                    registry.now(),
                    ["node0", "node1"]
                        .map(|node| Found { folder: node.to_owned(), run: 1, paths: paths.clone() })
                        .into(),
                )
                .unwrap();
            registry.save_lists().await.unwrap();
            let newer = GetOptions::new().with_prefix().with_keys_only().with_min_mod_revision(before + 1);
            assert!(etcd.get("/pagescan/", Some(newer)).await.unwrap().kvs().len() <= most_written);
            assert!(Registry::open(store.clone()).await.unwrap().last_listed("t/", "node1").unwrap() == Some(paths));
        }
    });
}

#[test]
fn an_older_listing_takes_no_file_off_a_newer_list() {
    let rig = Rig::new(1);
    add_node(&rig, "node0");
    RUNTIME.block_on(async {
        let store = Arc::new(Etcd::new(&[rig.etcd_url()], "/pagescan", None).await.unwrap());
        let (late, prompt) = (Registry::open(store.clone()).await.unwrap(), Registry::open(store).await.unwrap());
        late.define("t", |_| Ok(Some(Definition::Parquet { location: "t/".into() }))).await.unwrap();
        prompt.catch_up().await.unwrap();
        let early = late.now();
        for (registry, began, seen, stored) in
            [(&prompt, None, "a b", "a b"), (&late, Some(early), "a c", "a b c"), (&late, None, "c", "c")]
        {
            let list =
                vec![Found { folder: "node0".to_owned(), run: 1, paths: seen.split(' ').map(Arc::from).collect() }];
            registry.note_lists("t/", began.unwrap_or(registry.now()), list).unwrap();
            registry.save_lists().await.unwrap();
            assert_eq!(registry.last_listed("t/", "node0").unwrap().unwrap().join(" "), stored);
        }
    });
}

#[test]
fn a_data_folder_that_vanishes_takes_no_file_out_of_its_table() {
    let rig = Rig::new(100);
    rig.write(9, "disk2/t/only.parquet");
    let (_workers, coordinator) = rig.all("");
    std::fs::rename(rig.path("disk2"), rig.path("unmounted")).unwrap();
    assert_mentions(coordinator.client().error(SUM), &["t/only.parquet", "data folder is gone"]);
    std::fs::rename(rig.path("unmounted"), rig.path("disk2")).unwrap();
    assert_eq!(coordinator.client().run("select count(*) from t").unwrap(), [1000]);
}

#[test]
fn a_list_of_columns_is_kept_and_a_dropped_table_is_no_folder() {
    let rig = Rig::new(100);
    let old_view = r#"{"view":{"sql":"create view old as select id from t"}}"#;
    let ((_workers, first), second) = (rig.all(""), rig.start("coordinator"));
    RUNTIME.block_on(rig.etcd_client().put("/pagescan/tables/old", old_view, None)).unwrap();
    let columns = "(id varchar, at timestamptz, tags decimal(9, 2)[], point struct<x int>, token uuid)";
    first.client().run(&format!("create external table typed {columns} stored as parquet location 't/'")).unwrap();
    first.client().run("create view new as select id from t").unwrap();
    let client = second.client();
    assert_eq!(
        client.run("select count(*) from typed where id = '7' and at is null and point.x is null").unwrap(),
        [1]
    );
    let stored = RUNTIME.block_on(rig.etcd_client().get("/pagescan/tables/typed", None)).unwrap();
    let start = r#"{"typed_parquet":{"location":"t/","columns":[{"name":"id","type":"Utf8View"},"#;
    assert_mentions(stored.kvs()[0].value_str().unwrap(), &[start]);

    client.run("drop table t").unwrap();
    for sql in [SUM, "select * from new"] {
        assert_mentions(client.error(sql), &["no table t", "single quotes"]);
    }
    assert_eq!(client.run("select sum(id) from old").unwrap(), rig.sum());
}

/// Every later release must open these keys.
const FORMAT_1: [(&str, &str); 6] = [
    ("format", "1"),
    ("folders/old", r#"{"last_url":"grpc://127.0.0.1:9"}"#),
    ("tables/events", r#"{"parquet":{"location":"t/"}}"#),
    ("tables/few", r#"{"view":{"sql":"create view few as select id from events where id < 2"}}"#),
    (r#"lists/["t/","old"]"#, r#"["00000000000000aa"]"#),
    ("parts/00000000000000aa", r#"["t/0.parquet","t/lost.parquet"]"#),
];

#[test]
fn format_1_opens_and_a_later_one_is_refused() {
    let rig = Rig::new(100);
    let put = |key: &str, value: &str| {
        RUNTIME.block_on(rig.etcd_client().put(format!("/pagescan/{key}"), value, None)).unwrap()
    };
    FORMAT_1.iter().for_each(|(key, value)| _ = put(key, value));
    let (_worker, coordinator) = (rig.worker(0, ""), rig.start("coordinator"));
    assert_mentions(coordinator.client().error("select * from few"), &["t/lost.parquet", "node old"]);
    rig.run("forget --file t/lost.parquet").unwrap();
    assert_eq!(coordinator.client().run("select * from few").unwrap(), [0, 1]);

    // The node comes back without a file that format 1 has listed for it.
    put(r#"lists/["t/","old"]"#, r#"["00000000000000bb"]"#);
    put("parts/00000000000000bb", r#"["t/gone.parquet"]"#);
    let _old = rig.start("worker --data-dir disk1 --node-id old");
    assert_mentions(coordinator.client().error("select * from few"), &["t/gone.parquet", "node old"]);

    put("format", "2");
    for command in ["coordinator", "worker --data-dir disk1", "forget --node old"] {
        assert_mentions(rig.run(command).unwrap_err(), &["format 2", "upgrade"]);
    }
}
