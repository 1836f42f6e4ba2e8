//! Runs a fragment on a pipeline's GPU, and sends its result.
//!
//! Nothing that goes wrong here fails the query, until rows have been sent. The fragment is declined, and the coordinator
//! runs its operators instead. That meets any fault again, and can name it or read another copy.
//!
//! `stages` runs the stages in turn, and `feed` gives a flow its rows. `narrow` finds what a scan need not read.

mod context;
mod feed;
mod narrow;
mod run;
mod scans;
mod stages;
mod tables;
mod turn;

pub use run::run;
