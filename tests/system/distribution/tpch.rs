//! The 22 queries of TPC-H on three workers.

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use pagescan_coordinator::split_script;
use pagescan_tests::files::pages_of;
use tpchgen::generators::*;
use tpchgen_arrow::*;

use crate::rig::{Client, Rig, Truth};

const SCALE: f64 = 0.02;

/// With these, every query has rows at this scale.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "250",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

fn whole(reader: impl RecordBatchReader) -> RecordBatch {
    concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

#[test]
fn all_22_queries_are_right_on_three_workers() {
    let tables = [
        ("customer", whole(CustomerArrow::new(CustomerGenerator::new(SCALE, 1, 1)))),
        ("lineitem", whole(LineItemArrow::new(LineItemGenerator::new(SCALE, 1, 1)))),
        ("nation", whole(NationArrow::new(NationGenerator::new(SCALE, 1, 1)))),
        ("orders", whole(OrderArrow::new(OrderGenerator::new(SCALE, 1, 1)))),
        ("part", whole(PartArrow::new(PartGenerator::new(SCALE, 1, 1)))),
        ("partsupp", whole(PartSuppArrow::new(PartSuppGenerator::new(SCALE, 1, 1)))),
        ("region", whole(RegionArrow::new(RegionGenerator::new(SCALE, 1, 1)))),
        ("supplier", whole(SupplierArrow::new(SupplierGenerator::new(SCALE, 1, 1)))),
    ];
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
    for (number, parameters) in (1..).zip(PARAMETERS) {
        let mut script = tpchgen::q_and_a::queries::query(number).unwrap().replace(":s", "").replace(" (3)", "");
        for (at, value) in Vec::from_iter(parameters.split('|')).into_iter().enumerate().rev() {
            script = script.replace(&format!(":{}", at + 1), value);
        }
        let (mut statements, last) = split_script(&script);
        statements.extend(last);
        let mut values = 0;
        for sql in statements {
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
