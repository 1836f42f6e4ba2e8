//! The GPU's joins, groups, sorts and functions give what the CPU's give.
//!
//! The emulator takes seconds to compile each new flow, so cases share their shapes where they can.

mod functions;
mod groups;
mod joins;
mod memory;
mod placement;
mod sorts;
mod stages;
mod tpch;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::*;
use pagescan_kernels::Device;
use pagescan_tests::files::pages_of;
use pagescan_worker::Stats;
use rand::prelude::*;

use crate::rig::{Client, Rig, Rows};

const WORDS: [&str; 12] = [
    "",
    "a",
    "ab",
    " ab ",
    "AB",
    "straße",
    "ÉCOLE école",
    "a,b,,c",
    "日本語 text",
    "special requests",
    "xx,yy",
    "a long text, far over a few words",
];

/// A seeded table. All columns but `id` have nulls, and most have few values, so that rows meet each other.
pub fn table(seed: u64, rows: usize) -> RecordBatch {
    let mut random = StdRng::seed_from_u64(seed);
    let mut numbers = |range: std::ops::Range<i64>| {
        Vec::from_iter((0..rows).map(|_| random.random_bool(0.9).then(|| random.random_range(range.clone()))))
    };
    fn each<T, A: FromIterator<Option<T>>>(numbers: Vec<Option<i64>>, make: impl Fn(i64) -> T) -> A {
        numbers.into_iter().map(|number| number.map(&make)).collect()
    }
    let decimals = |numbers, factor: i128, digits, scale| {
        each::<_, Decimal128Array>(numbers, |n| i128::from(n) * factor).with_precision_and_scale(digits, scale).unwrap()
    };
    let word = |n: i64| WORDS[n as usize % WORDS.len()];
    let columns: [(&str, ArrayRef); 15] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("few", Arc::new(each::<_, Int32Array>(numbers(-3..4), |n| n as i32))),
        ("many", Arc::new(Int64Array::from(numbers(-200..800)))),
        ("far", Arc::new(each::<_, Int64Array>(numbers(-300..300), |n| n * 1_000_000_007_000))),
        ("huge", Arc::new(each::<_, UInt64Array>(numbers(0..300), |n| u64::MAX - n as u64))),
        ("flag", Arc::new(each::<_, BooleanArray>(numbers(0..2), |n| n == 1))),
        ("x", Arc::new(each::<_, Float64Array>(numbers(-400..400), |n| if n == 7 { -0.0 } else { n as f64 / 8.0 }))),
        ("real", Arc::new(each::<_, Float32Array>(numbers(-400..400), |n| n as f32 / 7.0))),
        ("price", Arc::new(decimals(numbers(-900..900), 25, 12, 2))),
        ("wide", Arc::new(decimals(numbers(-300..300), 10_i128.pow(22) + 5, 30, 3))),
        ("word", Arc::new(each::<_, StringArray>(numbers(0..12), word))),
        (
            "name",
            Arc::new(each::<_, StringArray>(numbers(0..900), |n| format!("{} {}{}", word(n), n / 144, word(n / 12)))),
        ),
        ("day", Arc::new(each::<_, Date32Array>(numbers(-30_000..40_000), |n| n as i32))),
        ("at", Arc::new(TimestampMicrosecondArray::from(numbers(-3 * 10_i64.pow(15)..3 * 10_i64.pow(15))))),
        (
            "utc",
            Arc::new(TimestampMillisecondArray::from(numbers(-10_i64.pow(12)..10_i64.pow(12))).with_timezone("UTC")),
        ),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// The same folder through a GPU and through the CPU.
pub struct Both {
    pub rig: Rig,
    pub gpu: Client,
    pub cpu: Client,
}

/// Floats that are added up in another order may differ in their last digits.
fn is_same(gpu: &str, cpu: &str, tolerance: f64) -> bool {
    let is_near = |(one, other): (f64, f64)| (one - other).abs() <= tolerance * other.abs().max(1.0);
    gpu == cpu || (tolerance > 0.0 && gpu.parse().ok().zip(cpu.parse().ok()).is_some_and(is_near))
}

impl Both {
    /// With `big`, and `small`, which has a tenth of its rows.
    pub fn new(device: &Arc<Device>, rows: usize) -> Self {
        Self::over(Rig::new(), device, &[("big", table(1, rows)), ("small", table(2, rows / 10))])
    }

    /// Its cache has all their columns.
    pub fn cached(device: &Arc<Device>, rows: usize) -> Self {
        let mut rig = Rig::new();
        rig.settings.gpu_cache = Some(256 << 20);
        let both = Self::over(rig, device, &[("big", table(1, rows)), ("small", table(2, rows / 10))]);
        // The cache takes no file that has only just been written.
        std::thread::sleep(Duration::from_millis(30));
        for name in ["big", "small"] {
            both.gpu.try_batches(&format!("select * from {name}")).unwrap();
        }
        both
    }

    pub fn over(rig: Rig, device: &Arc<Device>, tables: &[(&str, RecordBatch)]) -> Self {
        for (name, batch) in tables {
            let rows = batch.num_rows().div_ceil(12).max(1);
            rig.write(name, batch, pages_of(rows).set_max_row_group_row_count(Some(3 * rows)));
        }
        Self { gpu: rig.client(Some(device)), cpu: rig.client(None), rig }
    }

    pub fn plan(&self, sql: &str) -> String {
        self.gpu.query(&format!("explain {sql}")).0.pop().unwrap().remove(1)
    }

    /// Wherever it runs.
    #[track_caller]
    pub fn compare(&self, sql: &str, arrange: fn(&mut Rows), tolerance: f64) -> Stats {
        let ((mut gpu, stats), (mut cpu, _)) = (self.gpu.query(sql), self.cpu.query(sql));
        arrange(&mut gpu);
        arrange(&mut cpu);
        assert_eq!(gpu.len(), cpu.len(), "{sql}");
        for (gpu, cpu) in gpu.iter().zip(&cpu) {
            let differs = (0..cpu.len()).find(|&at| !is_same(&gpu[at], &cpu[at], tolerance));
            assert_eq!(differs.map(|at| (at, &gpu[at], &cpu[at])), None, "{sql}\n{cpu:?}");
        }
        stats
    }

    /// The GPU must run all of it.
    #[track_caller]
    pub fn on_gpu(&self, sql: &str, arrange: fn(&mut Rows), tolerance: f64) -> Stats {
        let (stats, plan) = (self.compare(sql, arrange, tolerance), self.plan(sql));
        assert!(stats.fragments_run_gpu > 0 && !plan.contains("OnCpu"), "{sql}\n{:?}\n{plan}", stats.fragment_reasons);
        assert_eq!(stats.fragment_reasons, Default::default(), "{sql}");
        stats
    }

    #[track_caller]
    pub fn same_rows(&self, sql: &str) -> Stats {
        self.on_gpu(sql, |rows| rows.sort(), 0.0)
    }

    #[track_caller]
    pub fn same_order(&self, sql: &str) -> Stats {
        self.on_gpu(sql, |_| {}, 0.0)
    }
}
