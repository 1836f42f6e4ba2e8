//! Moves decoded dates and timestamps out of Spark's legacy calendar.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int32Type, Int64Type};
use pagescan_format::calendar::{Julian, ticks_per_day};

use super::convert::relabel;
use crate::{Error, Result};

/// `leaves` has an entry for each of the array's, in order.
pub fn rebase(array: &ArrayRef, leaves: &mut dyn Iterator<Item = Option<Julian>>) -> Result<ArrayRef> {
    if array.data_type().is_nested() {
        let data = array.to_data();
        let children = data.child_data().iter().map(|child| Ok(rebase(&make_array(child.clone()), leaves)?.to_data()));
        let children = children.collect::<Result<_>>()?;
        return Ok(make_array(data.into_builder().child_data(children).build()?));
    }
    match (leaves.next().flatten(), array.data_type()) {
        (Some(julian), DataType::Date32) => each::<Int32Type>(array, julian),
        (Some(julian), DataType::Date64 | DataType::Timestamp(..)) => each::<Int64Type>(array, julian),
        _ => Ok(array.clone()),
    }
}

fn each<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>>(
    array: &ArrayRef,
    julian: Julian,
) -> Result<ArrayRef> {
    let (stored, day) = (relabel(array, &T::DATA_TYPE)?, ticks_per_day(array.data_type()));
    let meant = stored.as_primitive::<T>().try_unary::<_, T, Error>(|value| {
        let meant = julian.meaning(value.into(), day).ok_or_else(|| {
            Error::unsupported(
                "Spark wrote a timestamp before 1900 in its legacy calendar and outside UTC, which only Spark can undo; \
                 rewrite the file with its rebase modes set to CORRECTED",
            )
        })?;
        meant.try_into().map_err(|_| Error::invalid("a value in Spark's legacy calendar overflows its type"))
    })?;
    Ok(relabel(&(Arc::new(meant) as ArrayRef), array.data_type())?)
}
