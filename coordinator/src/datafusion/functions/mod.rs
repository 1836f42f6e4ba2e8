//! TODO

pub mod checked;
pub mod mean_duration;
pub mod strict;
pub mod sum;
pub mod times;
pub mod uuids;
