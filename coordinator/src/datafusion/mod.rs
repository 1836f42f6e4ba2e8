//! TODO

pub mod arrange;
pub mod ast;
pub mod coercion;
pub mod functions;
pub mod limits;
pub mod rules;
pub mod session;
pub mod values;
pub mod workarounds;
