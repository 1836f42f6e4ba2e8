//! Sizes as flags give them, such as 64KiB or 2GB.

use pagescan_server::display::DECIMAL_UNITS;

const BINARY_UNITS: [(&str, u64); 3] = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];

pub fn parse(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let mut units = BINARY_UNITS.into_iter().chain(DECIMAL_UNITS).chain([("B", 1), ("", 1)]);
    let factor = units.find(|(name, _)| name.eq_ignore_ascii_case(unit.trim())).map(|(_, factor)| factor);
    let bytes = number.parse::<u64>().ok().zip(factor).and_then(|(number, factor)| number.checked_mul(factor));
    bytes.ok_or_else(|| "give a whole number of bytes, or one with a unit, such as 64KiB or 2GB".to_owned())
}

/// What [`parse`] reads back as the same size.
pub fn exact(bytes: u64) -> String {
    let unit = BINARY_UNITS.into_iter().find(|(_, factor)| bytes.is_multiple_of(*factor));
    unit.map_or(bytes.to_string(), |(name, factor)| format!("{}{name}", bytes / factor))
}
