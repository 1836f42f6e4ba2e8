//! Several workers, and several pipelines of one, on the first GPU.

use crate::client::{JOINED_SUM, ROWS, SUM};
use crate::rig::{CREATE, Rig, assert_mentions};

#[test]
#[ignore = "needs a GPU"]
fn workers_and_pipelines_share_a_gpu_and_survive_a_kill() {
    let rig = Rig::new(400_000);
    let flags = |gpus| format!("--device gpu --gpu-memory 1GiB --gpus {gpus}");
    let mut workers = std::thread::scope(|threads| {
        let rig = &rig;
        let starting = [(0, "0"), (1, "0"), (2, "0,0,0")]
            .map(|(disk, gpus)| threads.spawn(move || rig.worker(disk, &flags(gpus))));
        starting.map(|worker| worker.join().unwrap())
    });
    assert_eq!(rig.run("nodes").unwrap().matches("0: ").count(), 5);
    let coordinator = rig.start("coordinator");
    let client = coordinator.client();
    client.run(CREATE).unwrap();
    for sql in [SUM, JOINED_SUM] {
        let (values, stats) = client.fetch(client.plan(sql).unwrap()).unwrap().finish().unwrap();
        assert_eq!((values, stats.pages_decoded_cpu), (rig.sum(), 0));
    }
    let answer = client.begin(ROWS);
    workers[0].kill();
    let (values, stats) = answer.finish().unwrap();
    assert!(values == rig.all_ids() && stats.units_retried > 0 && stats.pages_decoded_cpu == 0, "{stats:?}");
}

#[test]
fn a_gpu_that_is_named_must_be_there() {
    let rig = Rig::without_etcd(1);
    assert_mentions(rig.run("worker --data-dir disk0 --device auto --gpus 999").unwrap_err(), &["--gpus"]);
}
