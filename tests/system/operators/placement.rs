//! What a GPU cannot do is left to the CPU, with the same answer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::{Decimal128Array, Int32Array};
use pagescan_kernels::emulator::Options;
use pagescan_kernels::{Device, on_each_device, testing};
use pagescan_tests::files::pages_of;
use pagescan_worker::DeviceChoice;

use super::{Both, table};
use crate::rig::{Client, Rig, assert_mentions, column};

on_each_device!(
    only_the_operator_that_it_lacks_stays_on_the_cpu,
    rows_that_the_cpu_decodes_join_the_others,
    small_and_limited_work_stays_where_it_is,
);

const JOIN: &str = "select a.name, b.id from big a join small b using (few)";

fn only_the_operator_that_it_lacks_stays_on_the_cpu(device: Arc<Device>) {
    let both = Both::new(&device, 2000);
    for (sql, reason) in [
        (
            format!("select md5(name), rank() over (order by id) from ({JOIN})"),
            "OnCpu: a GPU has no BoundedWindowAggExec",
        ),
        (
            "select a.name, b.id from big a join (select few, id from small where md5(name) < '1') b using (few)"
                .to_owned(),
            "md5",
        ),
        ("select a.name, b.id from big a join (values (1, 5), (2, null)) b(few, id) using (few)".to_owned(), "OnCpu"),
    ] {
        assert_mentions(both.plan(&sql), &["OnGpu", reason]);
        let stats = both.compare(&sql, |rows| rows.sort(), 0.0);
        assert_eq!((stats.fragments_run_gpu, stats.fragment_reasons.len()), (1, 0), "{sql}");
    }
}

/// One file's column has another scale than the table's, and another file lacks it.
fn rows_that_the_cpu_decodes_join_the_others(device: Arc<Device>) {
    let both = Both::new(&device, 2000);
    let decimals = |scale| {
        let numbers = Decimal128Array::from(vec![Some(100), None, Some(250), Some(-725)]);
        column("price", numbers.with_precision_and_scale(9, scale).unwrap())
    };
    both.rig.write("mixed/0.parquet", &decimals(2), pages_of(2));
    both.rig.write("mixed/1.parquet", &decimals(1), pages_of(2));
    both.rig.write("mixed/2.parquet", &column("other", Int32Array::from(vec![1])), pages_of(2));
    let stats = both.same_rows("select m.price, b.id from mixed m left join big b using (price)");
    assert!(stats.pages_decoded_cpu > 0 && stats.pages_decoded_gpu > 0, "{stats:?}");
}

fn small_and_limited_work_stays_where_it_is(device: Arc<Device>) {
    let both = Both::new(&device, 2000);
    for sql in [
        &format!("{JOIN} limit 5"),
        "select few, sum(x) from big group by few order by few",
        "select upper(name) from big",
    ] {
        assert!(!both.plan(sql).contains("OnGpu"), "{sql}");
    }
    let auto = Client::over(vec![both.rig.worker_that_chooses(DeviceChoice::Auto, Some(&device), None).unwrap()]);
    assert_eq!(auto.query(JOIN).1.fragments_run_gpu, 0);
}

/// The kernels for the cache are compiled beside the first ones, from a guess that must not be wasted.
#[test]
fn a_shape_compiles_one_more_kernel_for_each_cached_scan() {
    static COMPILATIONS: AtomicU64 = AtomicU64::new(0);
    let compilations = |cache_bytes| {
        let (device, mut rig) =
            (testing::emulated_with(Options { compilations: Some(&COMPILATIONS), ..Options::default() }), Rig::new());
        device.compile_rare_kernels().unwrap();
        rig.settings.gpu_cache = Some(cache_bytes);
        let both = Both::over(rig, &device, &[("big", table(1, 2000)), ("small", table(2, 200))]);
        // The cache takes no file that has only just been written.
        std::thread::sleep(Duration::from_millis(30));
        COMPILATIONS.store(0, Relaxed);
        let pages = [JOIN; 2].map(|sql| both.same_rows(sql).pages_read);
        assert_eq!(pages[1] == 0, cache_bytes > 0);
        COMPILATIONS.load(Relaxed)
    };
    assert_eq!(compilations(256 << 20), compilations(0) + 2);
}
