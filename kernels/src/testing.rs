//! The devices that tests run kernels on.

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
