//! Whole-system tests. They are one program, since each would take long to link.

mod aggregates;
mod bloom;
mod damage;
mod decoding;
mod dictionaries;
mod dynamic;
mod faults;
mod filters;
mod fuzz;
mod large;
mod limits;
mod locating;
mod lost_gpu;
mod nested;
mod pages;
mod property;
mod pruning;
mod queries;
mod rig;
mod scheduling;
mod stages;
mod strings;
mod tables;
mod tpch;
mod untrusted_bounds;
