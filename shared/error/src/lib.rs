//! One error type, which says what kind of thing failed and where, and survives a trip over gRPC.

mod causes;
mod choices;
mod error;
mod status;

pub use causes::with_causes;
pub use choices::{choices, id_choices};
pub use error::{Error, ErrorKind, Result};
