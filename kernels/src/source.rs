//! The kernels' source, put together as the compilers get it.

use crate::abi::{DECLARATIONS, THREADS};

macro_rules! files {
    ($($name:literal),*) => {
        concat!($("\n#line 1 \"", $name, "\"\n", include_str!(concat!("../cuda/", $name)),)*)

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
        "zstd.cu",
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

/// The kernels that are built around a query's generated code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum QueryStep {
    Filter,
    FindGroups,
    /// For few groups, or none.
    Reduce,
    /// For many groups.
    Scatter,
}

impl QueryStep {
    pub(crate) fn kernel_name(self) -> &'static str {
        match self {
            QueryStep::Filter => "filter",
            QueryStep::FindGroups => "find_groups",
            QueryStep::Reduce => "reduce_groups",
            QueryStep::Scatter => "scatter_groups",
        }
    }
}

/// `generated` defines what the step's source says that it needs.
pub fn query(step: QueryStep, generated: &str) -> String {
    let kernel = match step {
        QueryStep::Filter => files!("filter.cu"),
        QueryStep::FindGroups => files!("find_groups.cu"),
        QueryStep::Reduce => files!("reduce_groups.cu"),
        QueryStep::Scatter => files!("scatter_groups.cu"),
    };
    let library = files!("block.cuh", "query.cuh", "grouping.cuh");
    [files!("platform.cuh"), DECLARATIONS, library, "#line 1 \"generated\"\n", generated, kernel].concat()
}
