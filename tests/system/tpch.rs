//! The tables and the 22 queries of TPC-H, at a small scale.

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use pagescan_coordinator::split_script;
use tpchgen::generators::*;
use tpchgen_arrow::*;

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

pub fn tables() -> [(&'static str, RecordBatch); 8] {
    [
        ("customer", whole(CustomerArrow::new(CustomerGenerator::new(SCALE, 1, 1)))),
        ("lineitem", whole(LineItemArrow::new(LineItemGenerator::new(SCALE, 1, 1)))),
        ("nation", whole(NationArrow::new(NationGenerator::new(SCALE, 1, 1)))),
        ("orders", whole(OrderArrow::new(OrderGenerator::new(SCALE, 1, 1)))),
        ("part", whole(PartArrow::new(PartGenerator::new(SCALE, 1, 1)))),
        ("partsupp", whole(PartSuppArrow::new(PartSuppGenerator::new(SCALE, 1, 1)))),
        ("region", whole(RegionArrow::new(RegionGenerator::new(SCALE, 1, 1)))),
        ("supplier", whole(SupplierArrow::new(SupplierGenerator::new(SCALE, 1, 1)))),
    ]
}

/// The statements of the query with this number, from 1.
pub fn statements(number: i32) -> Vec<String> {
    let mut script = tpchgen::q_and_a::queries::query(number).unwrap().replace(":s", "").replace(" (3)", "");
    for (at, value) in Vec::from_iter(PARAMETERS[number as usize - 1].split('|')).into_iter().enumerate().rev() {
        script = script.replace(&format!(":{}", at + 1), value);
    }
    let (statements, last) = split_script(&script);
    statements.into_iter().chain(last).map(str::to_owned).collect()
}
