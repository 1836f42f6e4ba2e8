//! Which leaves have bounds in a sidecar, and of what kind.

use arrow::datatypes::{DataType, TimeUnit};

use crate::footer::Footer;
use crate::ids::LeafId;
use crate::types::Class;

/// The type of a leaf that has one value for each row.
pub fn flat_type(footer: &Footer, leaf: LeafId) -> Option<DataType> {
    let found = footer.find(footer.leaf(leaf).path().parts())?;
    (found.flat_leaf() == Some(leaf)).then_some(found.data_type)
}

/// What a leaf's stored values mean, so that a release that reads the leaf otherwise can tell. 0 is for no bounds.
pub fn kind(footer: &Footer, leaf: LeafId) -> u8 {
    use DataType::*;
    let Some(data_type) = flat_type(footer, leaf) else { return 0 };
    let kind = match (Class::of(&data_type), data_type) {
        (None, _) => 0,
        (Some(Class::Bool), _) => 1,
        (Some(Class::Float { .. }), _) => 3,
        (Some(Class::Bytes), _) => 4,
        (_, Date32) => 5,
        (_, Date64) => 7,
        (_, Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit)) => match unit {
            TimeUnit::Second => 6,
            TimeUnit::Millisecond => 7,
            TimeUnit::Microsecond => 8,
            TimeUnit::Nanosecond => 9,
        },
        (Some(Class::Int { .. }), _) => 2,
    };
    // Values that have been moved out of Spark's legacy calendar.
    if kind != 0 && footer.julian(leaf).is_some() { kind + 16 } else { kind }
}
