//! What runs in this process, whether or not it serves: its threads, its workers, and a coordinator over them.

pub mod embedded;
pub mod process;
pub(crate) mod workers;
