//! Whole-system tests. They are one program, since each would take long to link.

mod aggregates;
mod damage;
mod faults;
mod filters;
mod pages;
mod pruning;
mod rig;
mod stages;
mod tables;
