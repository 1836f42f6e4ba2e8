//! TODO

pub mod check_saturation;
pub mod coerce_values;
