//! The coordinator's Flight service: Flight SQL, jobs, page tickets, and an operator's actions.

mod admin;
mod exchange;
mod service;
mod spare;
mod sql;
mod tickets;
mod untrusted;

pub use self::service::CoordinatorService;
