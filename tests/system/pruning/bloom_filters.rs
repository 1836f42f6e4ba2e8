//! Bloom filters.

use arrow::array::*;
use pagescan_tests::files::pages_of;

use crate::rig::{Rig, Truth, column};

/// Two row groups of three rows, whose bounds span each other's values.
fn table(array: impl Array + 'static) -> (Rig, RecordBatch) {
    let (rig, batch) = (Rig::new(), column("x", array));
    let properties = pages_of(3).set_dictionary_enabled(false).set_max_row_group_row_count(Some(3));
    rig.write("t", &batch, properties.set_bloom_filter_enabled(true).set_bloom_filter_fpp(0.0001));
    (rig, batch)
}

#[test]
fn a_filter_is_probed_with_the_physical_value() {
    let (rig, batch) = table(Int8Array::from(vec![-100, -5, 100, -100, 6, 100]));
    rig.reads(
        &batch,
        &[("x = -5", 1), ("x = 7", 0), ("x in (1, 2, 3, 6)", 1), ("x <> 7", 2), ("x not in (1, 2, 3, 6)", 2)],
    );
    let (rig, batch) = table(UInt32Array::from(vec![0, 3_000_000_000, u32::MAX, 0, 6, u32::MAX]));
    rig.reads(&batch, &[("x = 3000000000", 1)]);
    for precision in [5, 15, 20, 38] {
        let values = Decimal128Array::from(vec![-9000, -125, 9000, -9000, 6, 9000])
            .with_precision_and_scale(precision, 2)
            .unwrap();
        let (rig, batch) = table(values);
        rig.reads(&batch, &[(&format!("x = -1.25::decimal({precision}, 2)"), 1), ("x = 1", 0)]);
    }
    let (rig, batch) = table(Float32Array::from(vec![-9.0, -0.0, 9.0, -9.0, 0.5, 9.0]));
    rig.reads(&batch, &[("x = 0::float", 1), ("x = 0.5::float", 1), ("x = 0.5", 1)]);
    let (rig, batch) = table(StringArray::from(vec!["", "é", "日", "", "b", "日"]));
    rig.reads(&batch, &[("x = 'é'", 1), ("x = 'c' or x = 'd'", 0)]);
}

#[test]
fn a_filter_says_nothing_about_nulls() {
    let (rig, batch) = table(Int32Array::from(vec![Some(1), None, Some(9), Some(1), Some(2), Some(9)]));
    rig.reads(&batch, &[("x = 5 or x is null", 1), ("x = 5", 0), ("x is distinct from 5", 2)]);
}

#[test]
fn only_a_block_of_a_large_filter_is_read() {
    let (rig, batch) = (Rig::new(), column("x", Int64Array::from_iter_values((0..200_000).map(|row| row * 2))));
    rig.write(
        "t",
        &batch,
        pages_of(20_000).set_dictionary_enabled(false).set_bloom_filter_enabled(true).set_bloom_filter_fpp(0.0001),
    );
    let stats = rig.client(None).agrees(&Truth::of(&[("t", &batch)]), "select * from t where x = 12345");
    assert!(stats.row_groups_pruned_by_bloom_filter == 1 && stats.bytes_read < 2000, "{stats:?}");
}
