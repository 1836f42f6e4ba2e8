//! The kernels that find, measure and match strings.

use std::sync::Arc;

use arrow::array::{BinaryArray, StringArray};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::pages_of;
use rand::prelude::*;

use crate::rig::{Rig, Truth, column};

on_each_device!(lengths_are_found_among_any_bytes, patterns_match_as_in_memory);

fn lengths_are_found_among_any_bytes(device: Arc<Device>) {
    let (mut rig, mut random) = (Rig::new(), StdRng::seed_from_u64(1));
    // Reads this long go through a mapping.
    (rig.settings.max_read, rig.memory.piece_bytes) = (300_001, 300_001);
    let textures: [(&[usize], &[u8]); 8] = [
        (&[10, 17, 43], b"abc"),
        (&[0, 0, 0, 1, 30], b"abc"),
        (&[0], b"a"),
        (&[0, 255, 256, 257, 512], b"abc"),
        (&[3, 8, 12], &[0, 0, 0, 1, 4]),
        (&[20], &[[b'a'; 2000].as_slice(), &[0]].concat()),
        (&[4], &[0]),
        (&[[1; 600].as_slice(), &[70_000]].concat(), b"abc"),
    ];
    let mut values: Vec<Vec<u8>> = Vec::new();
    for (lengths, bytes) in textures {
        for _ in 0..2500 {
            let length = *lengths.choose(&mut random).unwrap();
            values.push((0..length).map(|_| *bytes.choose(&mut random).unwrap()).collect());
        }
    }
    let batch = column("bytes", BinaryArray::from_iter_values(values));
    rig.write("t", &batch, pages_of(3700).set_dictionary_enabled(false).set_data_page_size_limit(8 << 20));
    let (found, stats) = rig.client(Some(&device)).query("select * from t");
    assert!(found == Truth::of(&[("t", &batch)]).query("select * from t"));
    assert_eq!(stats.pages_decoded_cpu, 0);
}

fn patterns_match_as_in_memory(device: Arc<Device>) {
    let (rig, mut random) = (Rig::new(), StdRng::seed_from_u64(2));
    let mut text = |pieces: &[&str], longest: usize| -> String {
        (0..random.random_range(0..=longest)).map(|_| *pieces.choose(&mut random).unwrap()).collect()
    };
    let batch = column("text", StringArray::from_iter_values((0..500).map(|_| text(&["a", "b", "é", "語", "\0"], 9))));
    rig.write("t", &batch, pages_of(500).set_dictionary_enabled(false));
    let (client, truth) = (rig.client(Some(&device)), Truth::of(&[("t", &batch)]));
    for _ in 0..80 {
        let pattern = text(&["a", "b", "é", "語", "_", "%", "%"], 5);
        for pattern in [format!("%{pattern}%"), format!("_{pattern}"), pattern] {
            let sql = format!("select length(text), count(*) from t where text like '{pattern}' group by 1");
            assert_eq!(client.agrees(&truth, &sql).pages_decoded_cpu, 0);
        }
    }
}
