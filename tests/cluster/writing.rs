//! `COPY` where each worker has a drive of its own, and a table is what they all have.

use crate::rig::{Rig, assert_mentions};

#[test]
fn a_result_never_joins_files_that_another_worker_has() {
    let rig = Rig::new(100);
    let (mut workers, coordinator) = ([0, 1, 2].map(|disk| rig.worker(disk, "--writable .")), rig.start("coordinator"));
    let copy = |below: i64, rest: &str| format!("copy (select id from 't/' where id < {below}) to {rest}");
    let client = coordinator.client();
    for at in 0..3 {
        // Whichever worker has the files gets the new ones.
        rig.write(0, &format!("disk{at}/out{at}/old.parquet"));
        assert_mentions(client.error(&copy(5, &format!("'out{at}/'"))), &["there already"]);
        assert_eq!(rig.query(&coordinator, &copy(5, &format!("'out{at}/' options (overwrite true)"))), "count\n5\n");
        assert_eq!(client.run(&format!("select count(*) from 'out{at}/'")).unwrap(), [5]);
    }
    assert_mentions(client.error(&copy(5, "'t/' options (overwrite true)")), &["several workers"]);
    workers[1].kill();
    assert_mentions(client.error("copy (select 1) to 'new/'"), &["away"]);
}
