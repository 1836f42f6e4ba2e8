//! Files of one name are copies only if all their bytes are the same.

use pagescan_cluster::registry::etcd_client::GetOptions;

use crate::client::{RUNTIME, SUM};
use crate::rig::{CREATE, Process, Rig, assert_mentions, eventually};

/// Swaps a stored id for the next, which changes neither the size nor any bound.
fn change_id(rig: &Rig, name: &str, id: i64) {
    let mut bytes = std::fs::read(rig.path(name)).unwrap();
    let three: Vec<u8> = (id..id + 3).flat_map(i64::to_le_bytes).collect();
    let at = bytes.windows(three.len()).position(|window| window == three).unwrap();
    bytes[at..at + 8].copy_from_slice(&(id + 1).to_le_bytes());
    std::fs::write(rig.path(name), bytes).unwrap();
}

#[test]
fn files_that_differ_in_one_value_are_not_copies() {
    let rig = Rig::new(30_000);
    let (workers, coordinator) = rig.all("");
    for id in [5, 15_005, 29_990] {
        change_id(&rig, "disk1/t/0.parquet", id);
        for sql in [SUM, "select count(*) from t", "select id from 't/0.parquet' where id = 7"] {
            let parts = ["t/0.parquet", "different files", &workers[0].url, &workers[1].url];
            assert_mentions(coordinator.client().error(sql), &parts);
        }
        std::fs::copy(rig.path("disk0/t/0.parquet"), rig.path("disk1/t/0.parquet")).unwrap();
        assert_eq!(coordinator.client().run(SUM).unwrap(), rig.sum());
    }
}

#[test]
fn a_copy_is_read_whole_once_and_not_after_a_restart() {
    let rig = Rig::new(100);
    rig.write(9, "disk0/t/only.parquet");
    let start = || ([0, 1, 2].map(|disk| rig.worker(disk, "--log info")), rig.start("coordinator"));
    let readings = |worker: &Process| worker.log().matches("reading files whole").count();
    let (workers, coordinator) = start();
    coordinator.client().run(CREATE).unwrap();
    assert_eq!(coordinator.client().run("select count(*) from t").unwrap(), [1000]);
    assert_mentions(workers[0].log(), &["files=6"]);
    assert_eq!(workers.each_ref().map(readings), [1; 3]);

    eventually("the digests are saved", || {
        let all = Some(GetOptions::new().with_prefix());
        RUNTIME.block_on(rig.etcd_client().get("/pagescan/digests/", all)).unwrap().count() == 3
    });
    drop((workers, coordinator));
    let (workers, coordinator) = start();
    assert_eq!(coordinator.client().run("select count(*) from t").unwrap(), [1000]);
    assert_eq!(workers.each_ref().map(readings), [0; 3]);
}
