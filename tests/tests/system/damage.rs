//! Damaged files give errors that name the place, on both paths.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::by_hand::{self, data_page, dictionary_page, ints, levels, runs};
use pagescan_tests::data;
use pagescan_tests::files::{gpu_layouts, pages_of};
use pagescan_worker::ErrorKind;
use pagescan_worker::internal::inspect;
use parquet::basic::Encoding::{PLAIN, RLE_DICTIONARY};
use rand::prelude::*;

use crate::rig::{Rig, assert_mentions, request};

on_each_device!(a_bad_page_is_named, random_damage_never_escapes_as_anything_but_an_error);

fn a_bad_page_is_named(device: Arc<Device>) {
    let rig = Rig::new();
    let (two, entries) = (levels(&[1, 1]), dictionary_page(2, &ints(&[7, 8])));
    let good = data_page(2, RLE_DICTIONARY, &[&two, &[1], &runs(&[0, 1])]);
    let text = "optional binary x (UTF8)";
    let cases = [
        (
            "optional int32 x",
            vec![entries.clone(), good.clone(), data_page(2, RLE_DICTIONARY, &[&two, &[2], &runs(&[0, 2])])],
            "page 1",
        ),
        (
            "optional int32 x",
            vec![entries.clone(), good.clone(), data_page(2, RLE_DICTIONARY, &[&two, &[33], &[4; 9]])],
            "page 1",
        ),
        (
            "optional int32 x",
            vec![entries.clone(), data_page(2, RLE_DICTIONARY, &[&two, &[1], &runs(&[0])]), good.clone()],
            "page 0",
        ),
        ("optional int32 x", vec![entries.clone(), good.clone(), data_page(2, PLAIN, &[&two, &ints(&[1])])], "page 1"),
        (
            "optional int32 x",
            vec![entries.clone(), good.clone(), data_page(2, PLAIN, &[&[200, 0, 0, 0, 4, 1], &ints(&[1, 2])])],
            "page 1",
        ),
        ("optional int32 x", vec![dictionary_page(9, &ints(&[7, 8])), good.clone(), good.clone()], "dictionary page"),
        ("optional int32 x", vec![good.clone(), good.clone()], "page 0"),
        (text, vec![data_page(2, PLAIN, &[&two, &[0; 8]]), data_page(2, PLAIN, &[&two, &ints(&[0, 5, 0])])], "page 1"),
        (text, vec![data_page(2, PLAIN, &[&two, &[0; 8]]), data_page(2, PLAIN, &[&two, &ints(&[0, 4, -1])])], "page 1"),
    ];
    for (at, (column, pages, place)) in cases.into_iter().enumerate() {
        let file = format!("case{at}");
        by_hand::write(&rig.path(&file), column, 4, &pages);
        for device in [None, Some(&device)] {
            let error = rig.reader(device).read(&request(&file, "x", &[0, 1])).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
            assert_mentions(error, &[&format!("{file}, column x, row group 0, {place}:")]);
        }
    }
}

/// Without checksums, damage to values goes unseen. It must still stay within the pages' bounds.
fn random_damage_never_escapes_as_anything_but_an_error(device: Arc<Device>) {
    let (rig, batch, mut random) = (Rig::new(), data::every_type(2500, 6), StdRng::seed_from_u64(6));
    let (readers, mut refusals) = ([rig.reader(None), rig.reader(Some(&device))], [0, 0]);
    for (name, properties) in gpu_layouts() {
        rig.write(name, &batch, properties);
        let clean = std::fs::read(rig.path(name)).unwrap();
        let report = inspect(rig.path(name).to_str().unwrap(), None, None).unwrap();
        for (round, chunk) in report.row_groups[0].columns.iter().cycle().take(54).enumerate() {
            let (mut bytes, file) = (clean.clone(), format!("{name}{round}"));
            let page = chunk.pages.choose(&mut random).unwrap().bytes;
            for _ in 0..3 {
                bytes[(page.offset + random.random_range(0..page.length.min(120))) as usize] = random.random();
            }
            std::fs::write(rig.path(&file), bytes).unwrap();
            let ids: Vec<u32> = (0..chunk.pages.len() as u32).collect();
            for (reader, refusals) in readers.iter().zip(&mut refusals) {
                match reader.read(&request(&file, &chunk.name, &ids)) {
                    Ok(pages) => assert_eq!(pages.arrays.iter().map(|array| array.len()).sum::<usize>(), 2500),
                    Err(error) => {
                        assert!(matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported), "{error}");
                        assert_mentions(error, &[&file, &chunk.name]);
                        *refusals += 1;
                    }
                }
            }
        }
    }
    assert!(refusals.iter().all(|&count| count > 50), "{refusals:?}");
}

#[test]
fn a_file_that_is_not_whole_parquet_is_named() {
    let rig = Rig::new();
    rig.write("whole", &data::nested(1000), pages_of(100));
    let whole = std::fs::read(rig.path("whole")).unwrap();
    let mut scrambled = whole.clone();
    scrambled[whole.len() - 900..whole.len() - 8].fill(0xff);
    let cases: [(&str, &[u8], &str); 6] = [
        ("cut.parquet", &whole[..whole.len() / 2], "truncated"),
        ("tail.parquet", &whole[whole.len() - 100..], "truncated"),
        ("empty.parquet", &[], "empty"),
        ("text.parquet", b"id,name\n1,a\n2,b\n", "not a Parquet file"),
        ("secret.parquet", b"PARE........PARE", "encrypted"),
        ("scrambled.parquet", &scrambled, "footer cannot be parsed"),
    ];
    let engine = rig.engine(None);
    for (file, bytes, cause) in cases {
        std::fs::write(rig.path(file), bytes).unwrap();
        assert_mentions(engine.error(&format!("select * from '{file}'")), &[&format!("{file}:"), cause]);
    }
    assert_eq!(engine.query("select count(*) from whole").0, [["1000"]]);
}
