//! Shuffles of more rows than the nodes have memory for. Nothing may spill, so what piles up fails its query.

use crate::client::Client;
use crate::rig::{CREATE, Process, Rig};

fn cluster(rig: &Rig, flags: &str) -> (Vec<Process>, Client) {
    let mut nodes = Vec::from([0, 1, 2].map(|disk| rig.worker(disk, flags)));
    nodes.push(rig.start(&format!("coordinator {flags}")));
    let client = nodes[3].client();
    client.run(CREATE).unwrap();
    (nodes, client)
}

#[test]
fn a_shuffle_streams_at_the_pace_of_its_slowest_reader() {
    let rig = Rig::new(100_000);
    let (nodes, client) = cluster(&rig, "--engine-memory 48MiB --spill-limit 0");
    // Some 300 MB are shuffled, and nine rows in ten go to one partition. The others' queues are nearly always empty.
    let wide = "(select id, case when id % 10 = 0 then id else 1 end as key, id || repeat('-', 300) as s from t)";
    let skewed = format!("select b.id, b.s from t a join {wide} b on a.id = b.key");
    let plan = rig.query(&nodes[3], &format!("explain {skewed}"));
    assert!(plan.matches("NetworkShuffleExec").count() == 2, "{plan}");
    let (ids, stats) = client.fetch(client.plan(&skewed).unwrap()).unwrap().finish().unwrap();
    assert!(ids == rig.all_ids() && stats.plans_rerun == 0, "{} rows, {stats:?}", ids.len());

    // The planner expects many rows to build from, but there is one. So all other partitions of the join end unread.
    let one = "(select id from t where 1 / (abs(id - 1) + 1) <> 0)";
    let unread = format!("select b.id, b.s from {one} a join {wide} b on a.id = b.id");
    let plan = rig.query(&nodes[3], &format!("explain {unread}"));
    assert!(plan.matches("NetworkShuffleExec").count() == 2, "{plan}");
    assert_eq!(client.run(&unread).unwrap(), [1]);
}
