//! pagescan's errors through DataFusion and back.

use datafusion::error::DataFusionError;
use pagescan_shared::{Error, ErrorKind};

pub fn to_engine(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn from_engine(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(inner) => {
            inner.downcast_ref::<Error>().cloned().unwrap_or_else(|| Error::new(ErrorKind::Internal, inner))
        }
        root @ DataFusionError::NotImplemented(_) => Error::unsupported(root.strip_backtrace()),
        root @ (DataFusionError::Internal(_) | DataFusionError::IoError(_)) => Error::internal(root.strip_backtrace()),
        DataFusionError::SQL(cause, _) => Error::invalid(cause),
        root => Error::invalid(root.strip_backtrace()),
    }
}
