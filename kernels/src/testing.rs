//! The devices that tests run kernels on, and what the fuzzers share.

use std::ops::Range;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use crate::runtime::emulator::{self, Options};
use crate::{Device, gpus};

/// The emulator. Whatever it runs must also compile for these GPUs.
pub fn emulated() -> Arc<Device> {
    static DEVICE: LazyLock<Arc<Device>> =
        LazyLock::new(|| emulated_with(Options { architectures: &[80, 90], ..Options::default() }));
    DEVICE.clone()
}

pub fn emulated_with(options: Options) -> Arc<Device> {
    emulator::device(options).unwrap_or_else(|error| panic!("{error}"))
}

/// The emulator, with its kernels under AddressSanitizer if [`run_sanitized`] has started this test.
pub fn emulated_for_fuzzing() -> Arc<Device> {
    emulated_with(Options { sanitized: std::env::var_os("PAGESCAN_SANITIZED").is_some(), ..Options::default() })
}

/// Runs these tests of this program again under AddressSanitizer, which must be loaded before all else.
pub fn run_sanitized(tests: &[&str]) {
    let library = Command::new("c++").arg("-print-file-name=libasan.so").output().unwrap().stdout;
    let run = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture"])
        .args(tests)
        .env("LD_PRELOAD", String::from_utf8(library).unwrap().trim())
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .env("PAGESCAN_SANITIZED", "1")
        .output()
        .unwrap();
    let log = [run.stdout, run.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    assert!(run.status.success() && log.contains(&format!("{} passed", tests.len())), "{log}");
}

/// Those that `PAGESCAN_FUZZ_SEEDS` names, or else the usual ones.
pub fn fuzz_seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("PAGESCAN_FUZZ_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// The first GPU.
pub fn gpu() -> Arc<Device> {
    static DEVICE: LazyLock<Arc<Device>> = LazyLock::new(|| {
        let opened = gpus().and_then(|all| Device::open(all.first().expect("no GPU is visible")));
        opened.unwrap_or_else(|error| panic!("{error}"))
    });
    DEVICE.clone()
}

/// Makes two tests of each function that takes a device. The one on a GPU shows as ignored unless asked for.
#[macro_export]
macro_rules! on_each_device {
    ($($test:ident),* $(,)?) => {
        mod emulated {
            $(#[test]
            fn $test() {
                super::$test($crate::testing::emulated())
            })*
        }

        mod gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                super::$test($crate::testing::gpu())
            })*
        }
    };
}
