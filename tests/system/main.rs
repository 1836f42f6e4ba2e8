//! Coordinators and workers in one process, with a folder of tests for each thing that they must get right. The tests
//! are one program, since each would take long to link.

mod bad_files;
mod cache;
mod decoding;
mod devices;
mod distribution;
mod operators;
mod pruning;
mod queries;
mod rig;
mod sidecars;
mod sql_files;
mod stores;
mod tables;
mod tpch;
mod writing;
