//! With its keys, an encrypted file is read and pruned like any other.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::encrypted::{all_keys, by_column, by_id, encrypting, uniform};
use pagescan_tests::files::{gpu_layouts, pages_of, without_index};
use pagescan_tests::tables::{every_type, nested};
use pagescan_worker::internal::inspect;
use parquet::basic::Compression;

use super::{give_keys, people};
use crate::rig::{Client, Rig, Truth, assert_mentions, request};

on_each_device!(
    every_layout_and_way_to_encrypt_gives_the_rows,
    nested_columns_are_read_with_and_without_an_index,
    chosen_pages_are_read_alone,
    cached_columns_are_not_read_again,
    parquet_java_is_read_and_pruned_by_its_bloom_filters_and_dictionaries,
);

fn rig() -> Rig {
    let mut rig = Rig::new();
    give_keys(&mut rig, &all_keys());
    rig
}

fn every_layout_and_way_to_encrypt_gives_the_rows(device: Arc<Device>) {
    let (rig, batch) = (rig(), every_type(5000, 1));
    let ways = [
        uniform().with_aad_prefix("stored".into()).with_aad_prefix_storage(true),
        uniform().with_plaintext_footer(true),
        by_column("i32", "text"),
        by_column("i32", "text").with_plaintext_footer(true),
    ];
    for ((name, layout), how) in gpu_layouts().into_iter().zip(ways) {
        rig.write(name, &batch, encrypting(layout.set_max_row_group_row_count(Some(3000)), how));
        let truth = Truth::of(&[(name, &batch)]);
        for device in [None, Some(&device)] {
            let client = rig.client(device);
            client.agrees(&truth, &format!("select * from {name}"));
            let stats = client.agrees(&truth, &format!("select id, text, flag from {name} where i32 = 2"));
            assert_eq!(
                (stats.pages_decoded_gpu > 0, stats.pages_decoded_cpu > 0),
                (device.is_some(), device.is_none())
            );
        }
    }
}

fn nested_columns_are_read_with_and_without_an_index(device: Arc<Device>) {
    let (rig, batch) = (rig(), nested(3000));
    let brotli = without_index(pages_of(400)).set_compression(Compression::BROTLI(Default::default()));
    rig.write("walked", &batch, encrypting(brotli, uniform()));
    rig.write("indexed", &batch, encrypting(pages_of(400), by_column("point.y", "list.list.item")));
    let truth = Truth::of(&[("walked", &batch), ("indexed", &batch)]);
    for (table, device) in [("walked", None), ("walked", Some(&device)), ("indexed", None), ("indexed", Some(&device))]
    {
        rig.client(device).agrees(&truth, &format!("select * from {table} where id % 700 < 3"));
    }
}

fn chosen_pages_are_read_alone(device: Arc<Device>) {
    let rig = rig();
    rig.write("indexed", &people(10_000), encrypting(pages_of(1000), by_column("pay", "name")));
    rig.write("walked", &people(10_000), encrypting(without_index(pages_of(1000)), uniform()));
    for (file, device) in [("walked", None), ("walked", Some(&device)), ("indexed", None), ("indexed", Some(&device))] {
        let pages = rig.reader(device).read(&request(file, "pay", &[2, 9])).unwrap();
        let values = pages.arrays.iter().flat_map(|array| array.as_primitive::<Int64Type>().values().to_vec());
        assert_eq!(Vec::from_iter(values), Vec::from_iter((2000..3000).chain(9000..10_000).map(|id| 3 * id)));
        assert_eq!(pages.stats.pages_read, 2);
    }
}

fn cached_columns_are_not_read_again(device: Arc<Device>) {
    let mut rig = rig();
    rig.settings.gpu_cache = None;
    rig.write("t", &people(4096), encrypting(pages_of(512), uniform()));
    // A file that has only just been written is not cached.
    std::thread::sleep(std::time::Duration::from_millis(50));
    let client = rig.client(Some(&device));
    let [first, second] = [(); 2].map(|()| client.query("select sum(pay) from t"));
    assert_eq!([first.0, second.0], [[["25159680"]]; 2]);
    assert_eq!((first.1.pages_read, second.1.pages_read), (8, 0));
}

/// `tests/data/fixtures/WriteEncrypted.java` says what is in the file.
fn parquet_java_is_read_and_pruned_by_its_bloom_filters_and_dictionaries(device: Arc<Device>) {
    let mut rig = Rig::new();
    give_keys(&mut rig, &by_id(&[("footer-master", &[1; 16]), ("column-master", &[2; 32])]));
    std::fs::write(rig.path("t"), include_bytes!("../../../data/fixtures/encrypted-java.parquet")).unwrap();
    let row = |id: u32| vec![id.to_string(), if id % 7 == 3 { "NULL".into() } else { (id * 37 % 600 * 2).to_string() }];
    for device in [None, Some(&device)] {
        let client = rig.client(device);
        assert_eq!(client.query("select id, code from t order by id").0, Vec::from_iter((0..600).map(row)));
        for (filter, rows, pruned) in [("code = 601", vec![], 2), ("code = 74", vec![row(1)], 1)] {
            let (found, stats) = client.query(&format!("select id, code from t where {filter}"));
            assert_eq!((found, stats.row_groups_pruned_by_bloom_filter), (rows, pruned), "{filter}");
        }
        assert_eq!(client.query("select count(*) from t where kind = 10").0, [["200"]]);
        let (found, stats) = client.query("select id from t where kind = 5");
        assert_eq!((found.len(), stats.pages_read, stats.dictionaries_read), (0, 0, 2));
    }
}

#[test]
fn statistics_page_indexes_and_dictionaries_prune_for_a_coordinator_without_keys() {
    let (rig, batch) = (rig(), people(20_000));
    let truth = Truth::of(&[("t", &batch)]);
    for how in [uniform(), by_column("pay", "name"), by_column("pay", "name").with_plaintext_footer(true)] {
        rig.write("t", &batch, encrypting(pages_of(1000).set_max_row_group_row_count(Some(10_000)), how));
        let client = Client::over(vec![rig.served(None, |worker| worker)]);
        let stats = client.agrees(&truth, "select * from t where pay = 36000");
        assert_eq!((stats.row_groups_pruned_by_statistics, stats.pages_read), (1, 3));
        let stats = client.agrees(&truth, "select * from t where name = 'name 5'");
        assert_eq!((stats.pages_read, stats.dictionaries_read), (0, 2));
    }
}

#[test]
fn inspect_lists_the_pages_of_the_columns_that_have_keys() {
    let mut rig = rig();
    rig.write("t", &people(3000), encrypting(pages_of(1000), by_column("pay", "name")));
    give_keys(&mut rig, &all_keys().replace("'long'", "'other'"));
    let path = rig.path("t").display().to_string();
    let report = inspect(&rig.settings, &path, None, None).unwrap();
    let [id, pay] = &report.row_groups[0].columns[..] else { panic!("{report:?}") };
    assert_eq!((id.encrypted, pay.encrypted), (false, true));
    assert_eq!(Vec::from_iter(pay.pages.iter().map(|page| page.min.as_deref().unwrap())), ["0", "3000", "6000"]);
    assert_eq!(pay.pages[2].bytes.end(), pay.bytes.end());
    assert_mentions(report.fit.advice.concat(), &["column name", "\"long\"", "--key-file"]);
    assert_mentions(inspect(&rig.settings, &path, Some("name"), None).unwrap_err(), &["column name", "\"long\""]);
}

#[test]
fn no_sidecar_is_written() {
    let rig = rig();
    for how in [uniform(), by_column("pay", "name").with_plaintext_footer(true)] {
        rig.write("t/a", &people(3000), encrypting(without_index(pages_of(1000)), how));
        assert_mentions(rig.client(None).error("create index on 't/' (pay)"), &["t/a", "encrypted", "no sidecar"]);
        assert_eq!(rig.path("t").read_dir().unwrap().count(), 1);
    }
}
