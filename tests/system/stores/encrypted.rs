//! Encrypted objects are decrypted above the disk cache.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::StringArray;
use pagescan_protocol::api::WorkerApi;
use pagescan_tests::encrypted::{all_keys, encrypting, uniform};
use pagescan_tests::files::pages_of;
use parquet::basic::Compression;

use super::{fetched, lake};
use crate::rig::{RUNTIME, assert_mentions, column};

const COUNT: &str = "select count(*) from 's3://lake/t/' where word like '%secret%7'";

/// Whether any file below `folder` has these bytes.
fn holds(folder: &Path, wanted: &[u8]) -> bool {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, wanted),
        false => fs::read(path).unwrap().windows(wanted.len()).any(|bytes| bytes == wanted),
    })
}

#[test]
fn only_ciphertext_reaches_the_disk() {
    let words = column("word", StringArray::from_iter_values((0..5000).map(|row| format!("a secret {row}"))));
    let layout = pages_of(500).set_compression(Compression::UNCOMPRESSED);
    // The plain file shows that the search would find decrypted bytes.
    for (layout, is_plain) in [(layout.clone(), true), (encrypting(layout, uniform()), false)] {
        let ((mut rig, store), disk) = (lake(), tempfile::tempdir().unwrap());
        fs::write(rig.path("keys"), all_keys()).unwrap();
        rig.settings.key_file = Some(rig.path("keys"));
        (rig.settings.disk_cache, rig.settings.index_dir) = (Some(disk.path().into()), Some(disk.path().into()));
        rig.write("t/a", &words, layout);
        let client = rig.client(None);
        assert_eq!(client.query(COUNT).0, [["500"]]);
        assert_eq!(fetched(&store, || assert_eq!(client.query(COUNT).0, [["500"]])), 0);
        assert_eq!(client.try_batches("create index on 's3://lake/t/' (word)").is_ok(), is_plain);

        assert!(holds(disk.path(), &fs::read(rig.path("t/a")).unwrap()[1000..1100]));
        assert_eq!([b"secret".as_slice(), b"word"].map(|text| holds(disk.path(), text)), [is_plain; 2]);
    }
}

#[test]
fn a_worker_without_the_key_says_so_of_an_object_that_another_listed() {
    let (mut rig, _store) = lake();
    rig.write("t/a", &column("word", StringArray::from(vec!["one"])), encrypting(pages_of(1), uniform()));
    let without: Arc<dyn WorkerApi> = rig.worker(None, None);
    fs::write(rig.path("keys"), all_keys()).unwrap();
    rig.settings.key_file = Some(rig.path("keys"));
    let files = RUNTIME.block_on(rig.worker(None, None).list("s3://lake/t/")).unwrap().0.files;
    assert_mentions(RUNTIME.block_on(without.footers(files)).unwrap_err(), &["s3://lake/t/a", "\"kf\"", "--key-file"]);
}
