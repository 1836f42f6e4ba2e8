//! The decoder wraps an INT96 timestamp that does not fit 64 bits of nanoseconds. This refuses it first.

use crate::{Error, Result};

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const DAY_NANOSECONDS: i128 = 86_400_000_000_000;

pub fn check(values: &[u8]) -> Result<()> {
    let fits = |value: &[u8; 12]| {
        let [low, high, day] = [0, 1, 2].map(|at| u32::from_le_bytes(value.as_chunks().0[at]));
        let within_day = (u64::from(high) << 32 | u64::from(low)) as i64;
        i64::try_from((i128::from(day as i32) - JULIAN_DAY_OF_1970) * DAY_NANOSECONDS + i128::from(within_day)).is_ok()
    };
    if values.as_chunks().0.iter().all(fits) {
        return Ok(());
    }
    Err(Error::unsupported(
        "an INT96 timestamp lies outside the years 1677 to 2262; list the column as timestamp(6) in CREATE EXTERNAL TABLE",
    ))
}
