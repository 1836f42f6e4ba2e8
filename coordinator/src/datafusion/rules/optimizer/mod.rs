//! Rules of the logical optimizer, which runs each in several passes.

pub mod check_limits;
