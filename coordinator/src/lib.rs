//! Plans, prunes and assigns pagescan's queries, and serves them over Flight SQL. It opens no data file.
//! Internal: it may change in any release.

mod cluster;
mod coordinator;
mod errors;
mod extremes;
mod flight;
mod flight_sql;
mod limits;
mod pending;
mod prune;
mod scan;
mod script;
mod settings;
mod stages;
mod statement;
mod table;
mod wildcard;

pub use coordinator::{Coordinator, Query};
pub use flight::CoordinatorService;
pub use script::split_script;
pub use settings::Settings;
pub use stages::with_stage_service;
