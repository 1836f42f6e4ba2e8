//! The disk cache spares fetches, and never changes an answer.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use pagescan_protocol::api::WorkerApi;
use pagescan_worker::DeviceChoice;
use tempfile::TempDir;

use super::mock::MockStore;
use super::{assert_sums, fetched, lake, write_ids};
use crate::rig::{Client, Rig, assert_mentions};

const FOLDER: &str = "pagescan-segments-1";

fn cached_lake() -> (Rig, MockStore, TempDir) {
    let ((mut rig, store), cache) = (lake(), tempfile::tempdir().unwrap());
    rig.settings.disk_cache = Some(cache.path().into());
    (rig, store, cache)
}

fn segments(cache: &TempDir) -> Vec<PathBuf> {
    cache.path().join(FOLDER).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The files as a killed worker would leave them, in another folder.
fn copy_of(cache: &TempDir) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::create_dir(copy.path().join(FOLDER)).unwrap();
    for file in segments(cache) {
        fs::copy(&file, copy.path().join(FOLDER).join(file.file_name().unwrap())).unwrap();
    }
    copy
}

fn bytes_held(cache: &TempDir) -> u64 {
    segments(cache).iter().map(|file| file.metadata().unwrap().blocks() * 512).sum()
}

#[test]
fn what_was_fetched_once_serves_later_workers_until_it_is_damaged_or_replaced() {
    let (mut rig, store, cache) = cached_lake();
    let size = write_ids(&rig, "t/a", 0..300_000);
    let scan = |rig: &Rig| fetched(&store, || assert_sums(&rig.client(None), 0..300_000));
    assert!(scan(&rig) > size * 9 / 10);
    let copy = copy_of(&cache);
    rig.settings.disk_cache = Some(copy.path().into());
    assert_eq!(scan(&rig), 0);
    assert_eq!(copy.path().join(FOLDER).metadata().unwrap().mode() & 0o777, 0o700);

    let damages: [fn(&mut Vec<u8>); 4] =
        [|file| file[100_000] ^= 1, |file| file[40] ^= 1, |file| file[4100] ^= 1, |file| file.truncate(50_000)];
    for damage in damages {
        for file in segments(&copy) {
            let mut content = fs::read(&file).unwrap();
            damage(&mut content);
            fs::write(file, content).unwrap();
        }
        assert_eq!((scan(&rig) > 0, scan(&rig)), (true, 0));
    }
    write_ids(&rig, "t/a", 1..300_001);
    assert_sums(&rig.client(None), 1..300_001);
}

#[test]
fn it_keeps_within_its_size_also_when_that_is_lowered() {
    let (mut rig, _store, cache) = cached_lake();
    (0..20).for_each(|file| _ = write_ids(&rig, &format!("t/{file}"), file * 10_000..(file + 1) * 10_000));
    rig.settings.disk_cache_size = 1 << 20;
    assert_sums(&rig.client(None), 0..200_000);
    assert!((1 << 19..=1 << 20).contains(&bytes_held(&cache)));

    let copy = copy_of(&cache);
    (rig.settings.disk_cache, rig.settings.disk_cache_size) = (Some(copy.path().into()), 400_000);
    rig.client(None);
    assert!((1..=400_000).contains(&bytes_held(&copy)));
}

#[test]
fn a_folder_that_another_process_has_is_refused() {
    let (rig, _store, cache) = cached_lake();
    fs::create_dir(cache.path().join(FOLDER)).unwrap();
    let other = File::open(cache.path().join(FOLDER)).unwrap();
    other.lock().unwrap();
    let error = rig.worker_that_chooses(DeviceChoice::Cpu, None, None).unwrap_err();
    assert_mentions(error, &["--disk-cache", "another process"]);
}

#[test]
fn workers_keep_shares_of_their_own_and_a_new_one_fetches_only_its_share() {
    const FILES: usize = 24;
    let (mut rig, store) = lake();
    let size = (0..FILES).map(|file| write_ids(&rig, &format!("t/{file}"), 0..10_000)).max().unwrap();
    let caches = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let workers = caches.each_ref().map(|cache| {
        rig.settings.disk_cache = Some(cache.path().into());
        rig.worker(None, None) as Arc<dyn WorkerApi>
    });
    // A lone unit goes to its owner. A scan of several would also move some to whichever worker happens to be faster.
    let read_all = |count| {
        let client = Client::over(workers[..count].to_vec());
        let read = |file| client.query(&format!("select sum(id + twice) from 's3://lake/t/{file}'")).0;
        fetched(&store, || (0..FILES).for_each(|file| assert_eq!(read(file), [["149985000"]]))) / size
    };
    assert!((FILES..FILES + 2).contains(&read_all(2)));
    assert!(caches[..2].iter().all(|cache| bytes_held(cache) as usize > size * FILES / 4));
    assert_eq!(read_all(2), 0);
    assert!((FILES / 6..=FILES / 2).contains(&read_all(3)));
    assert_eq!(read_all(3), 0);
}
