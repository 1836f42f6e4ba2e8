//! In a cluster, each worker's GPU runs its share of a stage.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};

use super::{Both, table};
use crate::rig::{Client, Rig, assert_mentions};

on_each_device!(each_worker_joins_and_groups_its_own_files, a_damaged_copy_is_left_for_another);

const JOIN: &str = "select b.word, count(*), avg(a.price), sum(a.many) filter (where a.flag), max(a.x)
    from parts a join small b on a.far = b.far where upper(a.word) <> 'AB' group by 1";

/// `parts` has six files. With `copies`, both workers have them all.
fn cluster(device: &Arc<Device>, copies: bool) -> (Both, [Rig; 2]) {
    let (mut both, disks, parts) = (Both::new(device, 2000), [Rig::new(), Rig::new()], table(3, 24_000));
    for file in 0..6 {
        let holders = disks.iter().enumerate().filter(|(at, _)| copies || file % 2 == *at).map(|(_, disk)| disk);
        for rig in holders.chain([&both.rig]) {
            rig.write(&format!("parts/{file}"), &parts.slice(4000 * file, 4000), pagescan_tests::files::pages_of(1000));
        }
    }
    disks.iter().for_each(|disk| _ = std::fs::copy(both.rig.path("small"), disk.path("small")).unwrap());
    both.gpu = Client::over(disks.iter().map(|disk| disk.served(Some(device), |worker| worker)).collect());
    (both, disks)
}

fn each_worker_joins_and_groups_its_own_files(device: Arc<Device>) {
    let (both, _disks) = cluster(&device, false);
    for sql in [
        JOIN,
        "select a.id, b.id, a.name from parts a join small b using (far) order by a.name desc, 1, 2 limit 20",
        "select a.id, b.name from parts a left join small b using (far) where a.id % 10 = 0",
        "select name, far, count(*), avg(x), min(price) from parts group by 1, 2",
    ] {
        let stats = both.compare(sql, |rows| rows.sort(), 0.0);
        assert_eq!(
            (stats.fragments_run_gpu, &stats.fragment_reasons),
            (2, &Default::default()),
            "{sql}\n{}",
            both.plan(sql)
        );
    }
    // These keep the smaller side's rows, or have two large sides.
    both.compare(
        "select b.id, count(a.id) from small b left join parts a using (far) group by 1",
        |rows| rows.sort(),
        0.0,
    );
    both.compare(
        "select c, id + 1 from (select 2 c, id from parts union all select 1 c, id from parts) order by c, 2 limit 3",
        |_| {},
        0.0,
    );
    both.compare("select count(*) from parts a full join parts b on a.id = b.many", |_| {}, 0.0);
}

fn a_damaged_copy_is_left_for_another(device: Arc<Device>) {
    let (both, disks) = cluster(&device, true);
    for file in 0..6 {
        let path = disks[0].path(format!("parts/{file}"));
        let mut bytes = std::fs::read(&path).unwrap();
        let middle = bytes.len() * 3 / 4;
        bytes[40..middle].fill(0xff);
        std::fs::write(path, bytes).unwrap();
    }
    let stats = both.compare(JOIN, |rows| rows.sort(), 0.0);
    assert_mentions(format!("{:?}", stats.damaged_copies), &["parts/"]);
    assert!(stats.fragments_run_gpu > 0, "{stats:?}");
}
