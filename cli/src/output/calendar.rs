//! Dates and timestamps of any year, as ISO 8601 text.

use std::fmt::Write;

use anyhow::Result;
use arrow::array::timezone::Tz;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Offset, SecondsFormat, Utc};

const DAY: i64 = 86_400;
/// The calendar repeats after 400 years.
const CYCLE: i64 = 146_097 * DAY;
/// `chrono` reaches a little further than this from 1970.
const REACH: u64 = 600 * CYCLE as u64;

pub fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// DuckDB and PostgreSQL store the infinities as the ends of the range.
fn infinity(is_positive: bool, out: &mut String) -> Result<()> {
    out.push_str(if is_positive { "infinity" } else { "-infinity" });
    Ok(())
}

pub fn date(days: i32, out: &mut String) -> Result<()> {
    if days.unsigned_abs() >= i32::MAX as u32 {
        return infinity(days > 0, out);
    }
    in_any_year(i64::from(days) * DAY, 0, out, |moment, out| write!(out, "{:?}", moment.date_naive()))
}

pub fn timestamp(ticks: i64, unit: TimeUnit, zone: Option<Tz>, out: &mut String) -> Result<()> {
    // In nanoseconds the ends are ordinary times, in 1677 and 2262.
    if ticks.unsigned_abs() >= i64::MAX as u64 && unit != TimeUnit::Nanosecond {
        return infinity(ticks > 0, out);
    }
    let rate = per_second(unit);
    let nanoseconds = (ticks.rem_euclid(rate) * (1_000_000_000 / rate)) as u32;
    in_any_year(ticks.div_euclid(rate), nanoseconds, out, |moment, out| {
        match zone.map(|zone| moment.with_timezone(&zone)) {
            None => write!(out, "{:?}", moment.naive_utc()),
            Some(local) if local.offset().fix().local_minus_utc() % 60 == 0 => {
                out.write_str(&local.to_rfc3339_opts(SecondsFormat::AutoSi, true))
            }
            // Before standard time, a zone's offset has seconds, and ISO 8601 has no place for them.
            Some(_) => out.write_str(&moment.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
        }
    })
}

/// A far moment is written as the same one in a year of four digits, and then given its own year.
fn in_any_year(
    seconds: i64,
    nanoseconds: u32,
    out: &mut String,
    write: impl Fn(DateTime<Utc>, &mut String) -> std::fmt::Result,
) -> Result<()> {
    let cycles = if seconds.unsigned_abs() < REACH { 0 } else { seconds / CYCLE - seconds.signum() };
    let moment = DateTime::from_timestamp(seconds - cycles * CYCLE, nanoseconds).expect("it is within reach");
    let start = out.len();
    write(moment, out)?;
    if cycles != 0 {
        let year = out[start..start + 4].parse::<i64>()? + 400 * cycles;
        out.replace_range(start..start + 4, &format!("{year:+}"));
    }
    Ok(())
}
