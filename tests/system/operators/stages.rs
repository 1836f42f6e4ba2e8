//! In a cluster, each worker's GPU runs its share of a stage.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};

use super::{Both, table};
use crate::rig::{Client, Rig, assert_mentions};

on_each_device!(
    each_worker_joins_and_groups_its_own_files,
    a_query_that_is_named_twice_has_one_value,
    a_damaged_copy_is_left_for_another
);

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

fn a_query_that_is_named_twice_has_one_value(device: Arc<Device>) {
    let (both, _disks) = cluster(&device, false);
    let ties = "with t as (select id, row_number() over (order by few) r from parts)
        select count(*) from t a join t b using (id, r)";
    let sums =
        "with t as (select few, sum(real * 1.1::double / (id + 1)) s from parts where few is not null group by 1)
        select count(*) from t a join t b using (few, s)";
    // Each copy has other columns, and one has a filter.
    let greatest = "with t as (select few, sum(real * 1.1::double / (id + 1)) s, max(name) n from parts group by 1)
        select count(n) from t where coalesce(few, 0) < 9 and s = (select max(s) from t)";
    for client in [&both.gpu, &both.cpu] {
        assert_eq!([ties, sums, greatest].map(|sql| client.query(sql).0.concat()), [["24000"], ["7"], ["1"]]);
    }
    [sums, greatest].into_iter().for_each(|sql| assert_mentions(both.plan(sql), &["Shared"]));
}

#[test]
fn copies_that_prune_or_stream_are_not_shared() {
    let both = Both::new(&pagescan_kernels::testing::emulated(), 2000);
    for sql in [
        "with t as (select id, count(x) n from big group by 1)
         select n from t join small s on t.id = s.many union all select n from t join small s on t.id = s.few",
        "with t as (select id, lag(id) over () p from big) select * from t where id > p union all select * from t where id < p",
    ] {
        assert!(!both.plan(sql).contains("Shared"), "{sql}");
    }
    let filtered =
        "with t as (select id, sum(x) s from big group by 1) select * from t a, t b where a.id = 5 and b.id = 1500";
    assert_eq!(both.cpu.query(filtered).1.row_groups_read, 2);
}

/// Each worker sends over 64 MiB, and has one partition without rows.
#[test]
fn a_large_sorted_result_passes_an_empty_partition() {
    let disks = [Rig::new(), Rig::new()];
    for (at, disk) in disks.iter().enumerate() {
        disk.write(&format!("parts/{at}"), &table(3, 3000), pagescan_tests::files::pages_of(1000));
        disk.write("small", &table(2, 1), pagescan_tests::files::pages_of(1000));
    }
    let client = Client::over(disks.iter().map(|disk| disk.served(None, |worker| worker)).collect());
    let sql = "select a.id, repeat('x', 30000 + a.id) t from parts a join small b on a.id * 0 = b.id order by t";
    let batches = client.try_batches(sql).unwrap().0;
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 6000);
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
