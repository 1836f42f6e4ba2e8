//! An encrypted file that has been altered never gives other rows.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use pagescan_format::ids::ByteRange;
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::encrypted::{all_keys, by_column, encrypting, uniform};
use pagescan_tests::files::{pages_of, without_index};
use pagescan_worker::internal::inspect;
use parquet::basic::Compression;
use parquet::file::properties::WriterPropertiesBuilder;

use super::{give_keys, people};
use crate::rig::{Rig, assert_mentions};

on_each_device!(a_page_that_is_altered_or_moved_is_named);

/// All pages of numbers have one size.
fn even_pages(rows: usize) -> WriterPropertiesBuilder {
    let layout = pages_of(rows).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED);
    layout.set_max_row_group_row_count(Some(3 * rows))
}

fn a_page_that_is_altered_or_moved_is_named(device: Arc<Device>) {
    let mut rig = Rig::new();
    give_keys(&mut rig, &all_keys());
    for layout in [even_pages(100), without_index(even_pages(100))] {
        let [twin, whole] = [(); 2].map(|()| {
            rig.write("t", &people(600), encrypting(layout.clone(), uniform()));
            fs::read(rig.path("t")).unwrap()
        });
        let report = inspect(&rig.settings, rig.path("t").to_str().unwrap(), None, None).unwrap();
        let page = |group: usize, column: usize, page: usize| -> Range<usize> {
            let ByteRange { offset, length } = report.row_groups[group].columns[column].pages[page].bytes;
            offset as usize..(offset + length) as usize
        };
        let target = page(0, 1, 1);
        let flipped = |at: usize| {
            let mut bytes = whole[target.clone()].to_vec();
            bytes[at] ^= 1;
            bytes
        };
        let moved = [page(0, 1, 2), page(0, 0, 1), page(1, 1, 1)].map(|other| whole[other].to_vec());
        let others = [twin[target.clone()].to_vec(), flipped(20), flipped(400), flipped(target.len() - 1)];
        for replacement in moved.into_iter().chain(others) {
            let mut bytes = whole.clone();
            bytes[target.clone()].copy_from_slice(&replacement);
            fs::write(rig.path("t"), bytes).unwrap();
            for device in [None, Some(&device)] {
                let error = rig.client(device).error("select sum(pay) from t");
                assert_mentions(error, &["t, column pay, row group 0, page 1:", "fails authentication"]);
            }
        }
    }
}

/// Indexes can be done without, so the rows may also be right.
#[test]
fn no_changed_byte_changes_an_answer() {
    let mut rig = Rig::new();
    give_keys(&mut rig, &all_keys());
    let batch = people(8).project(&[1, 2]).unwrap();
    for how in [uniform(), by_column("pay", "name").with_plaintext_footer(true)] {
        rig.write("whole", &batch, encrypting(pages_of(4), how));
        let (whole, client) = (fs::read(rig.path("whole")).unwrap(), rig.client(None));
        let answer = |file: &str| client.try_batches(&format!("select * from '{file}' where pay > 2 order by pay"));
        let (right, mut failures) = (answer("whole").unwrap().0, 0);
        let places = Vec::from_iter((0..whole.len()).step_by(3));
        for &at in &places {
            let (mut bytes, name) = (whole.clone(), format!("{}-{at}", whole.len()));
            bytes[at] ^= 1 << (at % 8);
            fs::write(rig.path(&name), bytes).unwrap();
            match answer(&name) {
                Ok((batches, _)) => assert_eq!(batches, right, "byte {at}"),
                Err(error) => {
                    assert_ne!(error.kind(), pagescan_worker::ErrorKind::Internal, "byte {at}: {error}");
                    failures += 1;
                }
            }
        }
        assert!(failures > places.len() * 2 / 3, "{failures} of {}", places.len());
    }
}

#[test]
fn a_file_cannot_be_passed_off_as_one_whose_pages_go_unchecked() {
    let mut rig = Rig::new();
    give_keys(&mut rig, &all_keys());
    rig.write("t", &people(300), encrypting(even_pages(100), uniform()));
    let mut bytes = fs::read(rig.path("t")).unwrap();
    let end = bytes.len() - 8;
    let algorithm = end - u32::from_le_bytes(*bytes[end..].first_chunk().unwrap()) as usize + 1;
    assert_eq!(std::mem::replace(&mut bytes[algorithm], 0x2c), 0x1c);
    fs::write(rig.path("t"), bytes).unwrap();
    assert_mentions(rig.client(None).error("select sum(pay) from t"), &["AES_GCM_CTR_V1", "allow_ctr"]);
}

#[test]
fn footers_of_other_schemes_are_refused_by_name() {
    let rig = Rig::new();
    // DuckDB names AES_GCM_V1, and gives none of its fields.
    for (algorithm, cause) in [(0x1c, "as DuckDB does"), (0x3c, "an algorithm other than")] {
        let footer = [&[0x1c, algorithm, 0, 0, 0, 28, 0, 0, 0][..], &[0; 28]].concat();
        let length = (footer.len() as u32).to_le_bytes();
        fs::write(rig.path("t"), [b"PARE", &footer[..], &length, b"PARE"].concat()).unwrap();
        assert_mentions(rig.client(None).error("select * from t"), &["t:", cause]);
    }
}
