//! Plans, prunes and assigns pagescan's queries, and serves them over Flight SQL. It opens no data file.
//! Internal: it may change in any release.

mod admission;
mod arrange;
mod cluster;
mod coordinator;
mod describe;
mod errors;
mod flight;
mod flight_sql;
mod in_memory;
mod indexing;
mod job;
mod limits;
mod parameters;
mod pending;
mod prune;
mod query;
mod rewrite;
mod rules;
mod runtime;
mod scan;
mod script;
mod session;
mod settings;
mod source;
mod sql;
mod stages;
mod statement;
mod stop;
mod table;
mod values;
mod workarounds;
mod yielding;

pub use coordinator::Coordinator;
pub use flight::CoordinatorService;
pub use limits::REQUEST_BYTES;
pub use query::{Picture, Queries, Query, QueryReport, QueryState, WorkerReport, read_ahead_share};
pub use runtime::Runtime;
pub use scan::Assignment;
pub use scan::footprint::{CloseUp, Footprint, PageCounts, Stretches};
pub use scan::schedule::{Order, Schedule};
pub use script::split_script;
pub use settings::Settings;
pub use stages::stage_routes;
