//! How results reach clients: from the coordinator, or in parts straight from the workers.
//!
//! ```text
//! client                    coordinator                      worker
//!   |-- GetFlightInfo --------->|-- Offer(ticket) ------------->|     The call stays open. Its end stops the part.
//!   |<- an endpoint per part ---|<- Ready ----------------------|
//!   |-- DoGet(ticket) ----------------------------------------->|
//!   |                           |<- Claimed --------------------|
//!   |                           |-- Run(plan) ----------------->|     Only if the part has run nowhere else.
//!   |<- rows ---------------------------------------------------|
//!   |                           |<- Progress ... Done ----------|
//! ```
//!
//! [`split`] cuts a plan into parts, and [`export`] sees each through, so that it runs once: at its worker's [`desk`], or
//! on the coordinator if the client brings its ticket there. [`runner`] runs it in either place.

mod desk;
pub mod encoding;
mod export;
mod messages;
mod part;
mod runner;
mod split;
mod ticket;

pub use self::desk::Desk;
pub use self::export::{Endpoints, are_wanted};
