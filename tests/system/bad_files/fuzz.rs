//! Seeded damage to files of every layout. `PAGESCAN_FUZZ_SEEDS=100..900` runs other seeds.

use std::ops::Range;
use std::sync::Arc;

use pagescan_format::footer::{Footer, outline};
use pagescan_format::page::header::PageHeader;
use pagescan_format::page::index::{parse_column_index, parse_offset_index};
use pagescan_kernels::{Device, testing};
use pagescan_tests::files::pages_of;
use pagescan_tests::{footer, random};
use pagescan_worker::ErrorKind;
use pagescan_worker::internal::inspect;
use parquet::basic::Compression;
use rand::prelude::*;

use crate::rig::{Rig, assert_mentions, request};

const SEEDS: Range<u64> = 0..12;

/// Mostly near the start, where lengths, counts and widths are.
fn damage(random: &mut StdRng, bytes: &mut [u8]) {
    for _ in 0..random.random_range(1..4) {
        let reach = bytes.len().min(*[30, 60, 200, usize::MAX].choose(random).unwrap());
        let (at, any) = (random.random_range(0..reach), random.random());
        bytes[at] =
            *[0, 0x7f, 0xff, any, bytes[at] ^ 1 << (any % 8), bytes[at].wrapping_add(2)].choose(random).unwrap();
    }
}

#[test]
fn parsers_and_kernels_stay_in_bounds_under_the_sanitizer() {
    testing::run_sanitized(&["bad_files::fuzz::parsers", "bad_files::fuzz::pages"]);
}

#[test]
fn parsers() {
    let (rig, mut outcomes) = (Rig::new(), [0, 0]);
    for seed in testing::fuzz_seeds(SEEDS) {
        let random = &mut StdRng::seed_from_u64(seed);
        rig.write("t", &random::table(random, 300, 2), pages_of(40).set_write_page_header_statistics(true));
        let (file, metadata) = (std::fs::read(rig.path("t")).unwrap(), footer::read(&rig.path("t")));
        let footer_bytes = u32::from_le_bytes(*file[file.len() - 8..].first_chunk().unwrap()) as usize;
        for round in 0..2000 {
            let chunk = metadata.row_group(0).columns().choose(random).unwrap();
            let (start, length) = match round % 4 {
                0 => (chunk.data_page_offset(), 100),
                1 => chunk.offset_index_offset().zip(chunk.offset_index_length()).unwrap(),
                2 => chunk.column_index_offset().zip(chunk.column_index_length()).unwrap_or((0, 4)),
                _ => ((file.len() - 8 - footer_bytes) as i64, footer_bytes as i32),
            };
            let mut bytes = file[start as usize..][..length as usize].to_vec();
            damage(random, &mut bytes);
            let parsed = match round % 4 {
                0 => PageHeader::parse(&bytes)
                    .map(|header| assert!(header.is_none_or(|header| header.header_bytes <= 100))),
                1 => parse_offset_index(&bytes).map(|pages| assert!(pages.len() < bytes.len())),
                2 => parse_column_index(&bytes.into()).map(|pages| assert!(pages.len() < length as usize)),
                _ => outline::check(&bytes)
                    .map(|encrypted| _ = std::panic::catch_unwind(|| encrypted || Footer::parse(&bytes).is_ok())),
            };
            outcomes[usize::from(parsed.is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count * 10 > outcomes[0] + outcomes[1]), "{outcomes:?}");
}

#[test]
fn pages() {
    damaged_pages(testing::emulated_for_fuzzing(), &random::every_codec());
}

#[test]
#[ignore = "needs a GPU"]
fn pages_on_a_gpu() {
    damaged_pages(testing::gpu(), &random::every_codec());
}

/// Without checksums, damage to values goes unseen. Both paths must then see the same values.
fn damaged_pages(device: Arc<Device>, codecs: &[Compression]) {
    let (rig, mut outcomes) = (Rig::new(), [0, 0]);
    let readers = [rig.reader(None), rig.reader(Some(&device))];
    for seed in testing::fuzz_seeds(SEEDS) {
        let random = &mut StdRng::seed_from_u64(seed);
        let (batch, file) = (random::table(random, 1200, 3), format!("seed{seed}"));
        let codecs = if seed % 3 == 0 { codecs } else { &[Compression::UNCOMPRESSED] };
        rig.write(&file, &batch, random::layout(random, &batch.schema(), codecs));
        let clean = std::fs::read(rig.path(&file)).unwrap();
        let chunks = inspect(&Default::default(), rig.path(&file).to_str().unwrap(), None, None)
            .unwrap()
            .row_groups
            .remove(0)
            .columns;
        for round in 0..40 {
            let (chunk, mut bytes, file) = (chunks.choose(random).unwrap(), clean.clone(), format!("{file}-{round}"));
            let id = random.random_range(0..chunk.pages.len());
            let dictionary = chunk.dictionary.as_ref().filter(|_| random.random_bool(0.2));
            let place = dictionary.map_or(chunk.pages[id].bytes, |dictionary| dictionary.bytes);
            damage(random, &mut bytes[place.offset as usize..place.end() as usize]);
            std::fs::write(rig.path(&file), bytes).unwrap();
            let [on_cpu, on_gpu] =
                readers.each_ref().map(|reader| match reader.read(&request(&file, &chunk.name, &[id as u32])) {
                    Ok(pages) => Some(Vec::from_iter(
                        pages.arrays.iter().flat_map(|array| (0..array.len()).map(|row| array.slice(row, 1))),
                    )),
                    Err(error) => {
                        assert!(
                            matches!(
                                error.kind(),
                                ErrorKind::Damaged | ErrorKind::Unsupported | ErrorKind::InvalidRequest
                            ),
                            "{error}"
                        );
                        assert_mentions(error, &[&file, &chunk.name, "row group 0"]);
                        None
                    }
                });
            outcomes[usize::from(on_gpu.is_some())] += 1;
            if let Some((on_cpu, on_gpu)) = on_cpu.zip(on_gpu) {
                let difference = on_cpu.iter().zip(&on_gpu).find(|(one, other)| one != other);
                assert_eq!((on_cpu.len(), difference), (on_gpu.len(), None), "{file}, {}", chunk.name);
            }
            std::fs::remove_file(rig.path(&file)).unwrap();
        }
    }
    assert!(outcomes.iter().all(|&count| count * 10 > outcomes[0] + outcomes[1]), "{outcomes:?}");
}
