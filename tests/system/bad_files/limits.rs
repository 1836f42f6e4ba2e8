//! Files past a stated limit, encrypted files and wrong checksums are refused by name.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, Chunk, data_page, delta_lengths, deltas, ints, write_chunks};
use pagescan_tests::footer::{number, varint};
use parquet::basic::{Compression, Encoding};

use crate::rig::{Rig, assert_mentions};

on_each_device!(pages_past_the_limits, checksums_are_verified, the_deepest_schema_can_be_read);

fn pages_past_the_limits(device: Arc<Device>) {
    let rig = Rig::new();
    let page = data_page(1, Encoding::PLAIN, &[&ints(&[1])]);
    let long = vec![7; 1 << 20];
    let suffixes: Vec<&[u8]> = (0..2000).map(|at| if at == 0 { &long[..] } else { &[] }).collect();
    let prefixes = deltas(&Vec::from_iter((0..2000).map(|at| at.min(1) << 20)), 128, 4);
    let cases = [
        (
            "int32",
            Chunk::compressed(Compression::BROTLI(Default::default()), &[(page, 2_000_000_000)]),
            "uncompressed size",
        ),
        ("fixed_len_byte_array(2000000000)", Chunk::of(&[data_page(8192, Encoding::PLAIN, &[])]), "decoded size"),
        ("int32", Chunk::of(&[data_page(300_000_000, Encoding::PLAIN, &[])]), "number of values"),
        (
            "binary",
            Chunk::of(&[data_page(2000, Encoding::DELTA_BYTE_ARRAY, &[&prefixes, &delta_lengths(&suffixes)])]),
            "size of the page's values",
        ),
    ];
    for (physical, chunk, what) in cases {
        write_chunks(&rig.path("t"), &format!("required {physical} x;"), chunk.values.into(), &[chunk]);
        for device in [None, Some(&device)] {
            assert_mentions(
                rig.client(device).error("select * from t"),
                &["t, column x, row group 0, page 0", what, "the limit is"],
            );
        }
    }
}

fn checksums_are_verified(device: Arc<Device>) {
    const CRC_OF_FOUR_ZEROS: u64 = 0x2144_df1c;
    let rig = Rig::new();
    let page = |value: i32| {
        let header = [
            &[0x15, 0, 0x15, 8, 0x15, 8, 0x15],
            &number(CRC_OF_FOUR_ZEROS)[..],
            &[0x1c, 0x15, 2, 0x15, 0, 0x15, 6, 0x15, 6, 0, 0],
        ];
        [header.concat(), ints(&[value])].concat()
    };
    let write = |values: [i32; 2]| {
        let chunk = Chunk { values: 2, stored: values.map(page).concat(), ..Chunk::of(&[]) };
        write_chunks(&rig.path("t"), "required int32 x;", 2, &[chunk]);
    };
    write([0, 0]);
    rig.both_give(&device, &[0, 0]);
    write([0, 1]);
    for device in [None, Some(&device)] {
        assert_mentions(rig.client(device).error("select * from t"), &["t, column x, row group 0, page 1", "checksum"]);
    }
}

fn write_nested(rig: &Rig, depth: usize) {
    let fields = format!("{}optional int32 x;{}", "optional group s {".repeat(depth - 1), "}".repeat(depth - 1));
    let page = data_page(2, Encoding::PLAIN, &[&by_hand::levels(&[depth as u8, 1]), &ints(&[7])]);
    write_chunks(&rig.path("t"), &fields, 2, &[Chunk::of(&[page])]);
}

fn the_deepest_schema_can_be_read(device: Arc<Device>) {
    let rig = Rig::new();
    write_nested(&rig, 60);
    let expected = [format!("{}{{x: 7}}{}", "{s: ".repeat(58), "}".repeat(58)), "{s: NULL}".to_owned()];
    rig.both_give(&device, &expected);
    let remote = crate::rig::Client::over(vec![rig.served(None, |worker| worker)]);
    assert_eq!(remote.query("select * from t").0.concat(), expected);
    write_nested(&rig, 61);
    assert_mentions(rig.client(None).error("select * from t"), &["t: the schema's depth is 61, and the limit is 60"]);
}

#[test]
fn footers_that_would_exhaust_memory_or_the_stack() {
    let rig = Rig::new();
    let list = |id_step: u8, count: u64| [vec![id_step << 4 | 9, 0xfc], varint(count)].concat();
    let group = |children: u64| [&[0x35, 0, 0x18, 1, b'g', 0x15], &number(children)[..], &[0]].concat();
    let leaf = vec![0x15, 2, 0x25, 0, 0x18, 1, b'x', 0];
    let long_name = [vec![0x48], varint(1 << 20), vec![b'g'; 1 << 20], vec![0x15], number(1000), vec![0]].concat();
    let schema = [list(2, 2), group(1), leaf.clone()].concat();
    let cases = [
        ([list(2, 100_001), group(1).repeat(100_000), leaf.clone(), vec![0]].concat(), "depth is 100000"),
        ([list(2, 2), group(2_000_000_000), leaf.clone(), vec![0]].concat(), "too few fields"),
        ([schema.clone(), list(2, 2_000_000_000), vec![0]].concat(), "cut short"),
        (
            [schema.clone(), list(2, 2_000_000), vec![0; 2_000_001]].concat(),
            "the longest list in the footer is 2000000",
        ),
        ([schema.clone(), vec![0x25, 0xfc, 0xff, 0xff, 0xff, 0xff, 7, 0]].concat(), "wrong type"),
        ([vec![9], number(65_538), vec![0, 0]].concat(), "field id"),
        ([list(2, 1001), long_name, leaf.repeat(1000), vec![0]].concat(), "the size of the columns' paths"),
        ([schema, vec![0x6c, 0x1c, 0, 0, 0]].concat(), "encrypted"),
    ];
    let client = rig.client(None);
    for (footer, cause) in cases {
        std::fs::write(rig.path("t"), [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat())
            .unwrap();
        assert_mentions(client.error("select * from t"), &["t:", cause]);
    }
    let tail = [&(600_u32 << 20).to_le_bytes(), b"PAR1".as_slice()].concat();
    File::create(rig.path("t")).unwrap().write_all_at(&tail, 700 << 20).unwrap();
    assert_mentions(
        client.error("select * from t"),
        &["t: the footer's size is 629145600, and the limit is 536870912"],
    );
}
