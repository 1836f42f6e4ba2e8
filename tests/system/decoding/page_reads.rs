//! The page primitive.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, Decimal128Array, ListArray, TimestampNanosecondArray, make_array,
};
use arrow::buffer::Buffer;
use arrow::compute::concat;
use arrow::datatypes::Int32Type;
use pagescan_kernels::abi::Ptr;
use pagescan_kernels::{Device, Lane, on_each_device};
use pagescan_tests::by_hand::{self, data_page, dictionary_page, ints, levels, runs};
use pagescan_tests::files::{gpu_layouts, pages_of, without_index};
use pagescan_tests::tables;
use pagescan_worker::internal::{ChunkReport, inspect};
use pagescan_worker::{DeviceArray, DeviceBuffer, ErrorKind, Io, PageRequest, Pages};
use parquet::basic::{Compression, Encoding};

use crate::rig::{Rig, assert_mentions, request};

on_each_device!(
    every_type_decodes_as_on_the_cpu,
    types_that_only_other_writers_make,
    odd_but_valid_pages,
    results_can_stay_on_the_device,
    a_leaf_comes_without_its_structs,
    a_list_page_gives_the_rows_that_start_in_it,
);

fn joined(arrays: &[ArrayRef]) -> ArrayRef {
    concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap()
}

fn whole(pages: &Pages<ArrayRef>) -> ArrayData {
    joined(&pages.arrays).to_data()
}

fn chunk(rig: &Rig, file: &str, column: &str) -> ChunkReport {
    inspect(&Default::default(), rig.path(file).to_str().unwrap(), Some(column), Some(0))
        .unwrap()
        .row_groups
        .remove(0)
        .columns
        .remove(0)
}

fn rows_of(source: &ArrayRef, chunk: &ChunkReport, ids: &[u32]) -> ArrayData {
    let pages = ids.iter().map(|&id| &chunk.pages[id as usize]);
    joined(
        &pages
            .map(|page| source.slice(page.first_row.unwrap() as usize, page.rows.unwrap() as usize))
            .collect::<Vec<_>>(),
    )
    .to_data()
}

fn every_type_decodes_as_on_the_cpu(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(9000, 1));
    let (gpu, cpu) = (rig.reader(Some(&device)), rig.reader(None));
    for (file, properties) in gpu_layouts() {
        rig.write(file, &batch, properties);
        for (field, source) in batch.schema().fields().iter().zip(batch.columns()) {
            let chunk = chunk(&rig, file, field.name());
            let ids: Vec<u32> = (0..chunk.pages.len() as u32).filter(|id| id % 4 != 1).collect();
            let wanted = request(file, field.name(), &ids);
            let (on_gpu, on_cpu) = (gpu.read(&wanted).unwrap(), cpu.read(&wanted).unwrap());
            assert!(whole(&on_cpu) == rows_of(source, &chunk, &ids), "{file} {field} on the CPU");
            assert!(whole(&on_gpu) == whole(&on_cpu), "{file} {field} on the GPU");
            assert_eq!(
                (on_gpu.stats.pages_decoded_gpu, on_gpu.stats.pages_decoded_cpu),
                (ids.len() as u64, 0),
                "{file} {field}"
            );
        }
    }
}

/// Both paths must give `expected` for a file of these pages.
fn check_by_hand(device: &Arc<Device>, column: &str, pages: &[parquet::column::page::Page], expected: impl Array) {
    let rig = Rig::new();
    by_hand::write(&rig.path("f"), column, expected.len() as u64, pages);
    let ids: Vec<u32> = (0..pages.iter().filter(|page| page.is_data_page()).count() as u32).collect();
    for device in [None, Some(device)] {
        let read = rig.reader(device).read(&request("f", "x", &ids)).unwrap();
        assert_eq!(whole(&read), expected.to_data(), "{column}");
        assert_eq!(read.stats.pages_decoded_gpu > 0, device.is_some());
    }
}

fn types_that_only_other_writers_make(device: Arc<Device>) {
    let int96 =
        |day: i32, nanoseconds: i64| [nanoseconds.to_le_bytes().as_slice(), &(2_440_588 + day).to_le_bytes()].concat();
    let moments = [int96(1, 5), int96(-1, 7)].concat();
    let pages = [
        dictionary_page(2, &moments),
        data_page(3, Encoding::PLAIN_DICTIONARY, &[&levels(&[1, 0, 1]), &[1], &runs(&[1, 0])]),
        data_page(2, Encoding::PLAIN, &[&levels(&[1, 1]), &moments]),
    ];
    let (after, before) = (Some(86_400_000_000_005), Some(-86_399_999_999_993));
    check_by_hand(
        &device,
        "optional int96 x",
        &pages,
        TimestampNanosecondArray::from(vec![before, None, after, after, before]),
    );

    let rig = Rig::new();
    by_hand::write(
        &rig.path("far"),
        "optional int96 x",
        1,
        &[data_page(1, Encoding::PLAIN, &[&levels(&[1]), &int96(2_932_896, 0)])],
    );
    let interval = data_page(1, Encoding::PLAIN, &[&ints(&[14, 3, 2])]);
    by_hand::write(&rig.path("interval"), "required fixed_len_byte_array(12) x (INTERVAL)", 1, &[interval]);
    for device in [None, Some(&device)] {
        assert_mentions(
            rig.client(device).error("select * from far"),
            &["far, column x, row group 0, page 0", "1677 to 2262"],
        );
        assert_eq!(rig.client(device).query("select * from 'interval'").0, [["14 mons 3 days 0.002000000 secs"]]);
    }

    let decimals =
        data_page(3, Encoding::PLAIN, &[&[1, 0, 0, 0, 0xff], &[2, 0, 0, 0, 0, 0x80], &[9, 0, 0, 0, 0xfe], &[0; 8]]);
    let expected = Decimal128Array::from(vec![-1, 128, -2 << 64]).with_precision_and_scale(25, 3).unwrap();
    check_by_hand(&device, "required binary x (DECIMAL(25,3))", &[decimals], expected);
}

fn odd_but_valid_pages(device: Arc<Device>) {
    let check = |pages: &[_], expected: Vec<Option<i32>>| {
        check_by_hand(&device, "optional int32 x", pages, arrow::array::Int32Array::from(expected))
    };
    let nulls = levels(&[0, 0]);
    check(&[data_page(2, Encoding::PLAIN, &[&nulls])], vec![None; 2]);
    check(&[dictionary_page(0, &[]), data_page(2, Encoding::RLE_DICTIONARY, &[&nulls, &[0]])], vec![None; 2]);
    // Bit width 0, and then a bit-packed run without its padding.
    let pages = [
        dictionary_page(3, &ints(&[7, 8, 9])),
        data_page(2, Encoding::RLE_DICTIONARY, &[&levels(&[1, 1]), &[0, 4]]),
        data_page(2, Encoding::RLE_DICTIONARY, &[&levels(&[1, 1]), &[8, 3, 2, 1]]),
    ];
    check(&pages, [7, 7, 9, 8].map(Some).to_vec());
    // More runs than the kernel's table holds.
    let codes: Vec<u8> = (0..3000).map(|row| (row % 3) as u8).collect();
    let pages =
        [pages[0].clone(), data_page(3000, Encoding::RLE_DICTIONARY, &[&levels(&[1; 3000]), &[2], &runs(&codes)])];
    check(&pages, codes.iter().map(|&code| Some(7 + i32::from(code))).collect());
}

fn results_can_stay_on_the_device(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::every_type(5000, 2));
    rig.write("f", &batch, pages_of(700));
    let (reader, mut lane) = (rig.reader(Some(&device)), Lane::new(device.clone(), rig.memory).unwrap());
    lane.begin().unwrap();
    let mut fetch = |buffer: &DeviceBuffer| {
        // SAFETY: the region is the buffer.
        let bytes = unsafe { lane.download(&[(Ptr(buffer.address()), buffer.size())]) }.unwrap();
        Buffer::from_slice_ref(bytes[0].typed::<u8>())
    };
    let mut to_host = |array: &DeviceArray| {
        let data = ArrayData::builder(array.data_type.clone())
            .len(array.rows)
            .null_bit_buffer(array.validity.as_ref().map(&mut fetch));
        make_array(data.buffers(array.offsets.iter().chain([&array.values]).map(&mut fetch).collect()).build().unwrap())
    };
    for column in ["id", "i16", "flag", "dec9", "text", "word_r", "fixed"] {
        let pages = reader.read_to_device(&request("f", column, &[6, 2, 3])).unwrap();
        let arrays: Vec<ArrayRef> = pages.arrays.iter().map(&mut to_host).collect();
        assert!(
            joined(&arrays).to_data() == rows_of(&batch[column], &chunk(&rig, "f", column), &[2, 3, 6]),
            "{column}"
        );
        assert_eq!((pages.field.data_type(), pages.stats.pages_decoded_gpu), (batch[column].data_type(), 3));
    }
    let nested = tables::nested(900);
    rig.write("nested", &nested, pages_of(300));
    let [array] = &reader.read_to_device(&request("nested", "list", &[1])).unwrap().arrays[..] else {
        panic!("several arrays")
    };
    let (items, [list]) = (to_host(array), &array.lists[..]) else { panic!("not one list") };
    let lists = ArrayData::builder(nested["list"].data_type().clone()).len(list.rows).child_data(vec![items.to_data()]);
    let lists = lists.null_bit_buffer(list.validity.as_ref().map(&mut fetch)).add_buffer(fetch(&list.offsets));
    assert_eq!(lists.build().unwrap(), rows_of(&nested["list"], &chunk(&rig, "nested", "list"), &[1]));
    assert_eq!(rig.reader(None).read_to_device(&request("f", "id", &[0])).unwrap_err().kind(), ErrorKind::Device);
}

#[test]
fn only_the_pages_and_a_needed_dictionary_are_read() {
    let (mut rig, batch) = (Rig::new(), tables::every_type(20_000, 3));
    rig.settings.coalesce_gap = 0;
    let falling_back = || pages_of(1000).set_dictionary_page_size_limit(4000);
    for (file, properties) in [("indexed", falling_back()), ("walked", without_index(falling_back()))] {
        rig.write(file, &batch, properties);
        let chunk = chunk(&rig, file, "id");
        let sizes = |ids: &[u32]| ids.iter().map(|&id| chunk.pages[id as usize].bytes.length).sum::<u64>();
        let dictionary = chunk.dictionary.as_ref().unwrap().bytes.length;
        for (ids, expected) in [([0, 7, 8], sizes(&[0, 7, 8]) + dictionary), ([7, 8, 19], sizes(&[7, 8, 19]))] {
            let stats = rig.reader(None).read(&request(file, "id", &ids)).unwrap().stats;
            assert_eq!(stats.bytes_read - stats.metadata_bytes_read, expected, "{file} {ids:?}");
        }
    }
}

#[test]
fn reads_merge_under_the_settings() {
    let (mut rig, batch) = (Rig::new(), tables::every_type(10_000, 4));
    rig.write("f", &batch, pages_of(1000).set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED));
    // A file is cached only once it is older than the clock's tick.
    std::thread::sleep(std::time::Duration::from_millis(50));
    let page = chunk(&rig, "f", "id").pages[0].bytes.length;
    let wanted = request("f", "id", &[1, 2, 4, 9]);
    let cases = [
        (0, 1 << 20, 3, 4),
        (page, 1 << 20, 2, 5),
        (1 << 20, 1 << 20, 1, 9),
        (1 << 20, 2 * page, 3, 4),
        (0, 4096, 8, 4),
    ];
    for (gap, longest, requests, pages) in cases {
        (rig.settings.coalesce_gap, rig.settings.max_read) = (gap, longest);
        let reader = rig.reader(None);
        reader.read(&wanted).unwrap();
        let stats = reader.read(&wanted).unwrap().stats;
        assert_eq!((stats.read_requests, stats.bytes_read), (requests, pages * page), "gap {gap}, longest {longest}");
    }
}

#[test]
fn direct_reads_give_the_same_rows() {
    let folder = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let (path, batch) = (folder.path().join("f"), tables::every_type(5000, 5));
    pagescan_tests::files::write(&path, &batch, pages_of(1000));
    let mut settings = Rig::new().settings;
    (settings.io, settings.device) = (Io::Direct, pagescan_worker::DeviceChoice::Cpu);
    let pages = pagescan_worker::PageReader::new(settings)
        .unwrap()
        .read(&request(path.to_str().unwrap(), "text", &[3, 4]))
        .unwrap();
    assert!(whole(&pages) == batch["text"].slice(3000, 2000).to_data());
}

fn a_leaf_comes_without_its_structs(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), tables::nested(300));
    rig.write("indexed", &batch, pages_of(50));
    rig.write("walked", &batch, without_index(pages_of(50)));
    let x = arrow::array::Int32Array::from_iter((0..300).map(|row| (row % 3 != 0 && row % 7 != 0).then_some(row)));
    let values = (0..300).map(|row| Some((0..row % 3).map(move |key| Some(row * 10 + key))));
    let leaves: [(&str, ArrayRef); 3] = [
        ("point.x", Arc::new(x)),
        ("list", batch["list"].clone()),
        ("map.entries.values", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(values))),
    ];
    for (column, leaf) in leaves {
        let expected = rows_of(&leaf, &chunk(&rig, "indexed", column), &[1, 3]);
        for (file, device) in ["indexed", "walked"].into_iter().flat_map(|file| [(file, None), (file, Some(&device))]) {
            let pages = rig.reader(device).read(&request(file, column, &[1, 3])).unwrap();
            assert_eq!(whole(&pages), expected, "{file} {column}");
            assert_eq!(pages.stats.pages_decoded_cpu == 0, device.is_some());
        }
    }
}

fn a_list_page_gives_the_rows_that_start_in_it(device: Arc<Device>) {
    let rig = Rig::new();
    let page = |starts: &[u8], values: &[i32]| {
        data_page(
            starts.len() as u32,
            Encoding::PLAIN,
            &[&levels(starts), &levels(&vec![1; starts.len()]), &ints(values)],
        )
    };
    let pages = [
        page(&[0, 0, 1], &[1, 2, 3]),
        page(&[1, 1], &[4, 5]),
        page(&[1, 0, 0], &[6, 7, 8]),
        page(&[1], &[9]),
        page(&[0], &[10]),
    ];
    by_hand::write(&rig.path("f"), "repeated int32 x", 5, &pages);
    let read_on = |device, ids: &[u32]| {
        let arrays = rig.reader(device).read(&request("f", "x", ids)).unwrap().arrays;
        let lists = arrays.iter().flat_map(|array| ListArray::iter(array.as_list()).flatten());
        lists.map(|list| list.as_primitive::<Int32Type>().values().to_vec()).collect::<Vec<_>>()
    };
    let read = |ids: &[u32]| {
        assert_eq!(read_on(Some(&device), ids), read_on(None, ids));
        read_on(None, ids)
    };
    assert_eq!(read(&[0]), [vec![1], vec![2, 3, 4, 5, 6]]);
    assert_eq!(read(&[1]), Vec::<Vec<i32>>::new());
    assert_eq!(read(&[2]), [vec![7], vec![8, 9]]);
    assert_eq!(read(&[1, 2, 4]), [vec![7], vec![8, 9], vec![10]]);
    assert_eq!(
        rig.client(None).query("select * from f").0.concat(),
        ["[1]", "[2, 3, 4, 5, 6]", "[7]", "[8, 9]", "[10]"]
    );
}

#[test]
fn bad_requests_name_the_valid_choices() {
    let rig = Rig::new();
    rig.write("f.parquet", &tables::nested(30), pages_of(10));
    let refusal = |wanted: PageRequest| rig.reader(None).read(&wanted).unwrap_err();
    assert_mentions(
        refusal(request("f.parquet", "di", &[0])),
        &["f.parquet", "no column di", "id, list.list.item, point.x"],
    );
    assert_mentions(refusal(request("f.parquet", "point", &[0])), &["point.x, point.y"]);
    assert_mentions(
        refusal(request("f.parquet", "id", &[0, 3])),
        &["f.parquet, column id, row group 0", "no page 3", "0 to 2"],
    );
    assert_mentions(
        refusal(PageRequest { row_group: 1, ..request("f.parquet", "id", &[0]) }),
        &["no row group 1", "only one is 0"],
    );
    assert_mentions(refusal(request("g.parquet", "id", &[0])), &["g.parquet", "no such file"]);
}
