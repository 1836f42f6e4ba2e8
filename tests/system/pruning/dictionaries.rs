//! Workers prune by dictionaries, where those are proved complete.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, data_page, dictionary_page, ints, levels, runs};
use pagescan_tests::files::{pages_of, without_index};
use pagescan_tests::footer;
use parquet::basic::Encoding::{self, PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};

use crate::rig::{Rig, Truth, column};

on_each_device!(no_data_page_is_read_for_what_a_dictionary_lacks, an_empty_or_absent_dictionary_is_not_probed);

fn no_data_page_is_read_for_what_a_dictionary_lacks(device: Arc<Device>) {
    // Every page's bounds span the values sought. Only the second row group has "m", and only the first a null.
    let rows = || 0..2000;
    let word = |row: i32| (row != 7).then_some(if row == 1500 { "m" } else { ["a", "z"][row as usize % 2] });
    let columns: [(&str, ArrayRef); 3] = [
        ("word", Arc::new(StringArray::from_iter(rows().map(word)))),
        ("number", Arc::new(Int32Array::from_iter_values(rows().map(|row| row % 3 * 10)))),
        ("float", Arc::new(Float64Array::from_iter_values(rows().map(|row| if row == 3 { f64::NAN } else { 1.0 })))),
    ];
    let (rig, batch) = (Rig::new(), RecordBatch::try_from_iter(columns).unwrap());
    let groups = || pages_of(100).set_max_row_group_row_count(Some(1000));
    rig.write("indexed", &batch, groups());
    rig.write("walked", &batch, without_index(groups()));
    let truth = Truth::of(&[("indexed", &batch), ("walked", &batch)]);
    let cases = [
        ("word = 'n'", 2),
        ("word like '%m%'", 1),
        ("word = 'n' or word is null", 1),
        ("word = 'm' or number between 1 and 9", 1),
        ("not (word <> 'm' or number = 5)", 1),
        ("float > 5", 1),
    ];
    for device in [None, Some(&device)] {
        let client = rig.client(device);
        for (table, (filter, pruned)) in ["indexed", "walked"].iter().flat_map(|table| cases.map(|case| (table, case)))
        {
            let stats = client.agrees(&truth, &format!("select * from {table} where {filter}"));
            assert_eq!(
                (stats.row_groups_pruned_by_dictionary, stats.row_groups_read),
                (pruned, 2 - pruned),
                "{table}: {filter}"
            );
            assert_eq!(stats.pages_read == 0, pruned == 2, "{table}: {filter}");
            assert_eq!(
                (stats.dictionaries_probed_gpu > 0, stats.dictionaries_probed_cpu > 0),
                (device.is_some(), device.is_none())
            );
        }
    }
}

#[test]
fn the_cpu_probes_no_dictionary_that_is_longer_than_the_rows_left() {
    let (rig, batch) = (Rig::new(), column("x", Int64Array::from_iter_values((0..3000).map(|row| row * 2))));
    rig.write("t", &batch, pages_of(100));
    let stats = rig.client(None).agrees(&Truth::of(&[("t", &batch)]), "select * from t where x = 3010");
    assert_eq!((stats.dictionaries_probed_cpu, stats.pages_read), (0, 1));
}

#[test]
fn a_dictionary_with_few_gaps_is_probed_only_for_what_they_could_hide() {
    let (rig, batch) =
        (Rig::new(), column("x", Int32Array::from_iter_values((0..100).filter(|x| !(50..53).contains(x)))));
    rig.write("t", &batch, pages_of(100));
    let (client, truth) = (rig.client(None), Truth::of(&[("t", &batch)]));
    for (filter, probed, pruned) in
        [("x between 50 and 52", 1, 1), ("x between 51 and 53", 1, 0), ("x > 49 and x < 54", 0, 0)]
    {
        let stats = client.agrees(&truth, &format!("select * from t where {filter}"));
        assert_eq!(
            (stats.dictionaries_probed_cpu, stats.row_groups_pruned_by_dictionary),
            (probed, pruned),
            "{filter}"
        );
    }
}

#[test]
fn a_dictionary_prunes_only_when_every_page_is_proved_to_use_it() {
    let rig = Rig::new();
    let values = |unique: bool| {
        Int32Array::from_iter_values((0..1000).map(|row| if unique && row >= 200 { row * 2 } else { row % 2 * 5000 }))
    };
    let pruned = |batch: &RecordBatch| {
        let (client, truth) = (rig.client(None), Truth::of(&[("t", batch)]));
        client.agrees(&truth, "select * from t where x = 1900").row_groups_pruned_by_dictionary == 1
    };
    let list_only = |encodings: &[Encoding]| {
        footer::rewrite(&rig.path("t"), &[], |_, _, chunk| {
            chunk.clear_page_encoding_stats().set_encodings(encodings.to_vec())
        });
    };
    for falls_back in [false, true] {
        let (batch, properties) =
            (column("x", values(falls_back)), || pages_of(100).set_dictionary_page_size_limit(100));
        rig.write("t", &batch, properties());
        assert_eq!(pruned(&batch), !falls_back, "by encoding statistics");
        list_only(&[PLAIN, RLE, RLE_DICTIONARY]);
        assert_eq!(pruned(&batch), !falls_back, "by the headers that the index points to");
        list_only(if falls_back { &[PLAIN_DICTIONARY, PLAIN, RLE] } else { &[PLAIN_DICTIONARY, RLE] });
        assert_eq!(pruned(&batch), !falls_back, "by the list of encodings");
        rig.write("t", &batch, without_index(properties()));
        list_only(&[PLAIN, RLE, RLE_DICTIONARY]);
        assert_eq!(pruned(&batch), !falls_back, "by walked headers");
    }
}

fn an_empty_or_absent_dictionary_is_not_probed(device: Arc<Device>) {
    let rig = Rig::new();
    by_hand::write(
        &rig.path("empty"),
        "optional int32 x",
        2,
        &[dictionary_page(0, &[]), data_page(2, RLE_DICTIONARY, &[&levels(&[0, 0]), &[0], &runs(&[])])],
    );
    by_hand::write(&rig.path("claimed"), "required int32 x", 2, &[data_page(2, PLAIN, &[&ints(&[5, 6])])]);
    footer::rewrite(&rig.path("claimed"), &[], |_, old, chunk| {
        chunk.set_encodings(vec![PLAIN_DICTIONARY]).set_dictionary_page_offset(Some(old.data_page_offset()))
    });
    for client in [rig.client(None), rig.client(Some(&device))] {
        for (sql, expected) in
            [("empty where x = 5", "0"), ("empty where x is null", "2"), ("claimed where x = 5", "1")]
        {
            let (rows, stats) = client.query(&format!("select count(*) from {sql}"));
            assert_eq!(
                (rows.concat(), stats.dictionaries_probed_cpu + stats.dictionaries_probed_gpu),
                (vec![expected.to_owned()], 0)
            );
        }
    }
}
