//! Rows by position. `tests/clients/` has the rest of what jobs do.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Int64Array, UInt64Array};
use arrow::compute::take_record_batch;
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::pages_of;
use pagescan_tests::random;
use pagescan_worker::internal::inspect;
use rand::prelude::*;

use crate::rig::{Rig, Truth, column};

on_each_device!(any_rows_of_any_table_come_in_the_order_asked, only_the_pages_of_the_rows_are_read);

fn job(positions: &[u64]) -> String {
    format!(r#"{{"location": "t", "rows": {positions:?}}}"#)
}

fn any_rows_of_any_table_come_in_the_order_asked(device: Arc<Device>) {
    for seed in 0..8 {
        let (rig, random) = (Rig::new(), &mut StdRng::seed_from_u64(seed));
        let batch = random::table(random, 1500, 4);
        for (name, start) in [("t/a", 0), ("t/b", 750)] {
            let properties = random::layout(random, &batch.schema(), &random::every_codec());
            rig.write(name, &batch.slice(start, 750), properties.set_max_row_group_row_count(Some(400)));
        }
        let count = *[1, 20, 600].choose(random).unwrap();
        let positions = Vec::from_iter((0..count).map(|_| random.random_range(0..1500)).chain(740..760));
        let taken = take_record_batch(&batch, &UInt64Array::from(positions.clone())).unwrap();
        let expected = Truth::of(&[("t", &taken)]).query("select * from t");
        for device in [None, Some(&device)] {
            let (rows, stats) = rig.engine(device).job(&job(&positions));
            assert!(rows == expected, "seed {seed}");
            assert_eq!(stats.pages_decoded_cpu == 0, device.is_some(), "seed {seed}: {stats:?}");
        }
    }
}

fn only_the_pages_of_the_rows_are_read(device: Arc<Device>) {
    let (rig, batch) = (Rig::new(), column("id", Int64Array::from_iter_values(0..100_000)));
    rig.write("t", &batch, pages_of(1000).set_dictionary_enabled(false).set_max_row_group_row_count(Some(50_000)));
    let groups = inspect(&rig.settings, rig.path("t").to_str().unwrap(), None, None).unwrap().row_groups;
    let positions = [99_999, 0, 20_500, 999, 20_500, 70_000];
    let pages = BTreeSet::from(positions.map(|row| row as usize / 1000));
    let bytes: u64 = pages.iter().map(|page| groups[page / 50].columns[0].pages[page % 50].bytes.length).sum();
    for device in [None, Some(&device)] {
        let (rows, stats) = rig.engine(device).job(&job(&positions));
        assert_eq!(rows.concat(), positions.map(|row| row.to_string()));
        assert_eq!((stats.pages_read, stats.bytes_read - stats.metadata_bytes_read), (4, bytes), "{stats:?}");
    }
}
