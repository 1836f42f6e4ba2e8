//! Plans, prunes and assigns pagescan's queries, and serves them over Flight SQL. It opens no data file.
//! Internal: it may change in any release.

mod catalog;
mod cluster;
mod datafusion;
mod flight;
mod indexing;
mod job;
mod prune;
mod query;
mod runtime;
mod scan;
mod settings;
mod sql;
mod stages;
mod table;

pub use crate::datafusion::limits::REQUEST_BYTES;
pub use flight::CoordinatorService;
pub use query::coordinator::Coordinator;
pub use query::{Picture, Queries, Query, QueryReport, QueryState, WorkerReport, read_ahead_share};
pub use runtime::Runtime;
pub use scan::Assignment;
pub use scan::progress::{CloseUp, Footprint, PageCounts, Stretches};
pub use scan::schedule::{Order, Schedule};
pub use settings::Settings;
pub use sql::script::split_script;
pub use stages::stage_routes;
