//! The kernels' source, put together as the compilers get it.

use crate::abi::{DECLARATIONS, THREADS};

macro_rules! files {
    ($($name:literal),*) => {
        concat!($("#line 1 \"", $name, "\"\n", include_str!(concat!("../cuda/", $name)),)*)
    };
}

/// What must precede even the emulator's shim.
pub(crate) fn constants() -> String {
    format!("constexpr unsigned THREADS = {THREADS};\n")
}

/// Kernels that depend on no query.
pub fn fixed() -> String {
    let kernels = files!(
        "snappy.cu",
        "hybrid.cuh",
        "convert.cuh",
        "page.cuh",
        "plain.cu",
        "byte_array.cu",
        "dictionary.cu",
        "rle_boolean.cu",
        "fill.cu",
        "pack_bits.cu",
        "strings.cu"
    );
    [files!("platform.cuh"), DECLARATIONS, files!("block.cuh"), kernels].concat()
}

/// `generated` defines `KERNEL(query, QueryArgs)`.
pub fn query(generated: &str) -> String {
    [files!("platform.cuh"), DECLARATIONS, files!("block.cuh", "query.cuh"), "#line 1 \"generated\"\n", generated]
        .concat()
}
