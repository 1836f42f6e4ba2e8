//! The 22 queries of TPC-H on three workers.

use pagescan_tests::files::pages_of;

use crate::rig::{Client, Rig, Truth};
use crate::tpch;

#[test]
fn all_22_queries_are_right_on_three_workers() {
    let tables = tpch::tables();
    let disks = [Rig::new(), Rig::new(), Rig::new()];
    for (name, batch) in &tables {
        let rows = batch.num_rows();
        for part in 0..5 {
            let (start, end) = (rows * part / 5, rows * (part + 1) / 5);
            disks[part % 3].write(&format!("{name}/{part}"), &batch.slice(start, end - start), pages_of(5000));
        }
    }
    let client = Client::over(disks.iter().map(|disk| disk.served(None, |worker| worker)).collect());
    let truth = Truth::of(&tables.each_ref().map(|(name, batch)| (*name, batch)));
    for number in 1..=22 {
        let mut values = 0;
        for sql in &tpch::statements(number) {
            let (rows, expected) = (client.query(sql).0, truth.query(sql));
            assert_eq!(rows, expected, "query {number}");
            values += rows.concat().iter().filter(|value| *value != "NULL").count();
            if !rows.is_empty() && ![1, 6].contains(&number) {
                assert!(
                    client.query(&format!("explain analyze {sql}")).0.concat().concat().contains("Stage"),
                    "query {number}"
                );
            }
        }
        assert!(values > 0, "query {number} has no rows");
    }
}
