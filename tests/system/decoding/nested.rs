//! Lists, structs and maps.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{Chunk, data_page, ints, levels, write_chunks};
use pagescan_tests::files::{pages_of, without_index};
use pagescan_tests::{random, tables};
use pagescan_worker::internal::inspect;
use parquet::basic::Encoding::PLAIN;
use rand::prelude::*;

use crate::rig::{Rig, Truth, assert_mentions, request};

on_each_device!(
    any_table_in_any_layout_is_the_same_on_both_paths,
    legacy_layouts,
    a_field_is_read_without_the_rest_of_its_struct,
    leaves_that_disagree_are_an_error,
);

fn any_table_in_any_layout_is_the_same_on_both_paths(device: Arc<Device>) {
    for seed in 0..16 {
        let (rig, random) = (Rig::new(), &mut StdRng::seed_from_u64(seed));
        let batch = random::table(random, 1500, 4);
        let properties = random::layout(random, &batch.schema(), &random::every_codec());
        rig.write("t", &batch, properties.set_max_row_group_row_count(Some(1100)));
        let (cpu, gpu, truth) = (rig.client(None), rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
        let (first, step) = (random.random_range(0..1500), *[2, 30, 700].choose(random).unwrap());
        for filter in ["true".to_owned(), format!("id >= {first} and id % {step} = 1 or id = {}", first / 2)] {
            let sql = format!("select * from t where {filter} -- seed {seed}");
            cpu.agrees(&truth, &sql);
            assert_eq!(gpu.agrees(&truth, &sql).cpu_reasons, Default::default(), "{sql}");
        }

        let chunks = inspect(&Default::default(), rig.path("t").to_str().unwrap(), None, Some(0))
            .unwrap()
            .row_groups
            .remove(0)
            .columns;
        for chunk in chunks.choose_multiple(random, 3) {
            let ids: Vec<u32> = (0..chunk.pages.len() as u32).filter(|_| random.random()).collect();
            let [on_cpu, on_gpu] = [None, Some(&device)].map(|device| {
                let arrays = rig.reader(device).read(&request("t", &chunk.name, &ids)).unwrap().arrays;
                Vec::from_iter(arrays.iter().flat_map(|array| (0..array.len()).map(|row| array.slice(row, 1))))
            });
            assert!(on_cpu == on_gpu, "seed {seed}: pages {ids:?} of {}", chunk.name);
        }
    }
}

fn leaf(repetitions: &[u8], definitions: &[u8], values: &[i32]) -> Chunk {
    Chunk::of(&[data_page(
        repetitions.len() as u32,
        PLAIN,
        &[&levels(repetitions), &levels(definitions), &ints(values)],
    )])
}

fn legacy_layouts(device: Arc<Device>) {
    let rig = Rig::new();
    let one_level = || leaf(&[0, 1, 0], &[1, 1, 0], &[1, 2]);
    let two_levels = || leaf(&[0, 1, 0, 0], &[2, 2, 1, 0], &[1, 2]);
    let cases: [(&str, Vec<Chunk>, &[&str]); 8] = [
        (
            "repeated group x { required int32 a; required int32 a; }",
            vec![leaf(&[0], &[1], &[1]), leaf(&[0], &[1], &[2])],
            &["[{a: 1, a: 2}]"],
        ),
        ("repeated int32 x;", vec![one_level()], &["[1, 2]", "[]"]),
        ("repeated group x { required int32 a; }", vec![one_level()], &["[{a: 1}, {a: 2}]", "[]"]),
        ("optional group x (LIST) { repeated int32 array; }", vec![two_levels()], &["[1, 2]", "[]", "NULL"]),
        (
            "optional group x (LIST) { repeated group x_tuple { required int32 a; } }",
            vec![two_levels()],
            &["[{a: 1}, {a: 2}]", "[]", "NULL"],
        ),
        (
            "required group x (LIST) { repeated group array (LIST) { repeated int32 array; } }",
            vec![leaf(&[0, 2, 1, 0], &[2, 2, 1, 0], &[1, 2])],
            &["[[1, 2], []]", "[]"],
        ),
        (
            "optional group x (MAP) { repeated group key_value { required int32 key; } }",
            vec![two_levels()],
            &["[1, 2]", "[]", "NULL"],
        ),
        (
            "optional group x (MAP_KEY_VALUE) { repeated group map { optional int32 key; optional int32 value; } }",
            vec![leaf(&[0, 1, 0], &[3, 3, 0], &[1, 2]), leaf(&[0, 1, 0], &[2, 3, 0], &[5])],
            &["{1: NULL, 2: 5}", "NULL"],
        ),
    ];
    for (fields, chunks, expected) in cases {
        write_chunks(&rig.path("t"), fields, expected.len() as u64, &chunks);
        rig.both_give(&device, expected);
    }
}

fn a_field_is_read_without_the_rest_of_its_struct(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::nested(3000));
    rig.write("t", &batch, without_index(pages_of(1000)));
    let truth = Truth::of(&[("t", &batch)]);
    let map_pages = rig.client(None).query("select map from t").1.pages_read;
    let cases = [
        ("select point['x'] from t", 3),
        ("select point['x'] + 1, id from t where point['x'] > 2500", 3 + 1),
        ("select sum(point['x']), count(point['x']) from t", 3),
        ("select point['x'], point from t", 6),
        ("select point['x'], map['k1'] from t order by 1 desc nulls last limit 5", 3 + map_pages),
    ];
    for device in [None, Some(&device)] {
        for (sql, pages) in cases {
            let stats = rig.client(device).agrees(&truth, sql);
            assert_eq!((stats.pages_read, stats.pages_decoded_cpu == 0), (pages, device.is_some()), "{sql}");
        }
        // In memory, DataFusion would take the field without regard to its struct's null.
        let (rows, stats) = rig.client(device).query("select point['y'] from t limit 2");
        assert_eq!((rows.concat(), stats.pages_read), (vec!["NULL".to_owned(), format!("{:040}", 1)], 1));
    }
}

fn leaves_that_disagree_are_an_error(device: Arc<Device>) {
    let rig = Rig::new();
    let chunks = [leaf(&[0, 1, 1], &[1; 3], &[1, 2, 3]), leaf(&[0, 1], &[1; 2], &[4, 5])];
    write_chunks(&rig.path("t"), "repeated group x { required int32 a; required int32 b; }", 1, &chunks);
    for device in [None, Some(&device)] {
        assert_mentions(rig.client(device).error("select * from t"), &["t, column x.", "row group 0"]);
    }
}
