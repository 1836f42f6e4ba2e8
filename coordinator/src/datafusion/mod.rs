//! What pagescan plugs into DataFusion, which comments call the engine. [`session`] gathers all of it. Each module
//! uses only those above it:
//!
//! | Module | What belongs there |
//! |---|---|
//! | [`arrange`], [`ast`], [`delegate`], [`tap`] | Building blocks: operators, pieces of syntax trees, and a macro for wrappers |
//! | [`ties`] | Where a plan relies on more of an order than its sorts name |
//! | [`limits`] | Bounds on the time, depth and memory of a statement |
//! | [`values`] | The exact values of constants |
//! | [`functions`] | SQL functions of our own |
//! | [`coercion`] | The types that operands take where they meet |
//! | [`joins`] | The order of joins, and which side each builds |
//! | [`shared`] | Computing a grouping or a window once, where a query has it twice |
//! | [`fragment`] | The operators and functions that a GPU runs in the engine's place |
//! | [`rules`] | Analyzer and optimizer rules of our own, such as those that move work to the workers |
//! | [`frugal`] | The plan for a query that has run out of memory |
//! | [`workarounds`] | Mends of the engine's faults, each to be deleted once upstream has mended it |

pub mod arrange;
pub mod ast;
pub mod coercion;
mod delegate;
pub mod fragment;
pub mod frugal;
pub mod functions;
mod joins;
pub mod limits;
pub mod passes;
pub mod rules;
pub mod session;
pub mod shared;
pub mod tap;
mod ties;
pub mod values;
pub mod workarounds;
