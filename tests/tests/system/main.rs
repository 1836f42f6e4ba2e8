//! Whole-system tests. They are one program, since each would take long to link.

mod aggregates;
mod bloom;
mod damage;
mod dictionaries;
mod dynamic;
mod faults;
mod filters;
mod locating;
mod pages;
mod property;
mod pruning;
mod rig;
mod stages;
mod strings;
mod tables;
mod untrusted_bounds;
