//! Carries out the statements that create and drop tables: in this process's memory and its file, or in a cluster's etcd.

pub mod in_memory;
pub mod kept;
pub mod stored;
