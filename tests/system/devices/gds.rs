//! With `--io gds`, pages reach the GPU without the host, and are checked all the same.

use std::sync::Arc;

use arrow::array::StringArray;
use pagescan_kernels::{Device, emulator, on_each_device};
use pagescan_tests::by_hand::{self, Chunk, data_page, ints};
use pagescan_tests::files::{gpu_layouts, pages_of};
use pagescan_tests::tables;
use pagescan_worker::Io;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::EnabledStatistics;

use crate::rig::{Rig, assert_mentions, column, request};

on_each_device!(
    the_rows_and_bytes_are_those_of_direct_reads,
    long_headers_are_fetched_whole,
    damage_gives_the_same_errors
);

fn with(rig: &mut Rig, io: Io) -> &Rig {
    rig.settings.io = io;
    rig
}

fn the_rows_and_bytes_are_those_of_direct_reads(device: Arc<Device>) {
    let (mut rig, batch) = (Rig::on_a_disk(), tables::every_type(3000, 1));
    for (name, layout) in gpu_layouts().into_iter().take(3) {
        rig.write("t", &batch, layout);
        let [direct, gds] = [Io::Direct, Io::Gds].map(|io| {
            let (rows, stats) = with(&mut rig, io).client(Some(&device)).query("select * from t where id % 700 < 9");
            let page_bytes = stats.bytes_read - stats.metadata_bytes_read;
            // The host reads the dictionary that the filter is tried on.
            let expected = if io == Io::Gds { page_bytes * 9 / 10..=page_bytes } else { 0..=0 };
            assert!(expected.contains(&stats.cufile_bytes_read), "{name}: see `pagescan doctor`. {stats:?}");
            (rows, stats.pages_decoded_gpu, page_bytes)
        });
        assert!(gds == direct && gds.1 > 0, "{name}");
        assert!(gds.0 == rig.client(None).query("select * from t where id % 700 < 9").0, "{name} on the CPU");
    }
}

fn long_headers_are_fetched_whole(device: Arc<Device>) {
    let (mut rig, texts) =
        (Rig::on_a_disk(), Vec::from_iter((0..6).map(|at| at.to_string().repeat(1 << (2 * at + 3)))));
    let layout = pages_of(1).set_dictionary_enabled(false).set_statistics_enabled(EnabledStatistics::Page);
    let layout = layout.set_write_page_header_statistics(true).set_statistics_truncate_length(None);
    rig.write("t", &column("x", StringArray::from(texts.clone())), layout);
    assert_eq!(with(&mut rig, Io::Gds).both_give(&device, &texts).pages_decoded_gpu, 6);
}

fn damage_gives_the_same_errors(device: Arc<Device>) {
    let (mut rig, values) = (Rig::on_a_disk(), Vec::from_iter(0..3000));
    let page = |values: &[i32]| (data_page(1000, Encoding::PLAIN, &[&ints(values)]), 4000);
    let sound =
        Chunk::with_checksums(Compression::UNCOMPRESSED, &Vec::from_iter(values.chunks(1000).map(page)), |_| true);
    let (last, mut errors) = (sound.stored.len() / 3 * 2, Vec::new());
    by_hand::write_chunks(&rig.path("t"), "required int32 x;", 3000, std::slice::from_ref(&sound));
    with(&mut rig, Io::Gds).both_give(&device, &values);
    let readers = [Io::Buffered, Io::Gds].map(|io| with(&mut rig, io).reader(Some(&device)));
    for at in (last - 4..last + 30).chain([sound.stored.len() - 1]) {
        let (mut chunk, file) = (sound.clone(), format!("case-{at}"));
        chunk.stored[at] ^= 4;
        by_hand::write_chunks(&rig.path(&file), "required int32 x;", 3000, &[chunk]);
        let [buffered, gds] = readers.each_ref().map(|reader| {
            reader.read(&request(&file, "x", &[0, 1, 2])).map(|pages| pages.arrays).map_err(|error| error.to_string())
        });
        assert_eq!(gds, buffered, "byte {at}");
        errors.extend(gds.err());
    }
    assert_mentions(errors.last().unwrap(), &["page 2", "checksum"]);
}

#[test]
fn a_file_that_cufile_refuses_is_read_directly() {
    let device = emulator::device(emulator::Options { refuses_files: true, ..Default::default() }).unwrap();
    let mut rig = Rig::on_a_disk();
    rig.write("t", &column("x", StringArray::from(vec!["a", "b"])), pages_of(1));
    assert_eq!(with(&mut rig, Io::Gds).both_give(&device, &["a", "b"]).cufile_bytes_read, 0);
}
