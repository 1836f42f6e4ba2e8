//! Spark's legacy calendar. Before version 3, and since then on request, Spark stores the days before 15 October 1582 as
//! the Julian calendar counts them. A value means the date that its writer would print.

use arrow::datatypes::{DataType, TimeUnit};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use crate::types::ticks_per_second;

/// In days since 1970.
const FIRST_GREGORIAN_DAY: i128 = -141_427;
const FIRST_DAY_OF_1900: i128 = -25_567;
const JULIAN_MARCH_OF_YEAR_0: i128 = -719_470;
const NAMES_OF_UTC: [&str; 8] = ["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "GMT+00:00", "Universal"];

/// What a footer says of Spark.
#[derive(Debug, Default)]
pub struct Spark {
    pub is_the_writer: bool,
    /// It covers INT64 timestamps too.
    legacy_dates: bool,
    legacy_int96: bool,
    away_from_utc: bool,
}

/// How one leaf's stored values differ from what they mean.
#[derive(Debug, Clone, Copy)]
pub struct Julian {
    /// The writer also moved times before 1900 by its zone's offset in its own Java release, which the file omits.
    by_unknown_offset: bool,
}

impl Spark {
    pub fn of(file: &FileMetaData) -> Self {
        let pairs = || file.key_value_metadata().into_iter().flatten();
        let find = |name: &str| pairs().find(|pair| pair.key.strip_prefix("org.apache.spark.") == Some(name));
        let text = |name: &str| find(name)?.value.as_deref();
        let is_the_writer = find("version").or_else(|| find("sql.parquet.row.metadata")).is_some();
        let is_old = match text("version") {
            Some(version) => version.starts_with("1.") || version.starts_with("2."),
            None => is_the_writer && file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr")),
        };
        Self {
            is_the_writer,
            legacy_dates: is_old || find("legacyDateTime").is_some(),
            legacy_int96: is_old || find("legacyINT96").is_some(),
            away_from_utc: text("timeZone").is_some_and(|zone| !NAMES_OF_UTC.contains(&zone)),
        }
    }

    /// `None` if the leaf's values mean what they say.
    pub fn julian(&self, leaf: &ColumnDescriptor) -> Option<Julian> {
        let (legacy, by_unknown_offset) = match (leaf.converted_type(), leaf.logical_type_ref()) {
            _ if leaf.physical_type() == Physical::INT96 => (self.legacy_int96, self.away_from_utc),
            (_, Some(LogicalType::Timestamp(stamp))) if !stamp.is_adjusted_to_u_t_c => return None,
            (ConvertedType::TIMESTAMP_MILLIS | ConvertedType::TIMESTAMP_MICROS, _) => {
                (self.legacy_dates, self.away_from_utc)
            }
            (ConvertedType::DATE, _) => (self.legacy_dates, false),
            _ => return None,
        };
        legacy.then_some(Julian { by_unknown_offset })
    }
}

/// Of a date or a timestamp.
pub fn ticks_per_day(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date64 => 86_400 * ticks_per_second(TimeUnit::Millisecond),
        DataType::Timestamp(unit, _) => 86_400 * ticks_per_second(*unit),
        _ => 1,
    }
}

impl Julian {
    /// Stored values from this day on mean what they say. Earlier ones mean a time before its end.
    pub fn first_plain_day(self) -> i128 {
        if self.by_unknown_offset { FIRST_DAY_OF_1900 } else { FIRST_GREGORIAN_DAY }
    }

    /// Whether the chunk's statistics leave room for an earlier value.
    pub fn may_change(self, chunk: &ColumnChunkMetaData) -> bool {
        let in_millis = chunk.column_descr().converted_type() == ConvertedType::TIMESTAMP_MILLIS;
        let unit = if in_millis { TimeUnit::Millisecond } else { TimeUnit::Microsecond };
        let least_day = match chunk.statistics() {
            Some(Statistics::Int32(stated)) => stated.min_opt().map(|&day| i128::from(day)),
            Some(Statistics::Int64(stated)) => {
                stated.min_opt().map(|&ticks| i128::from(ticks).div_euclid(86_400 * ticks_per_second(unit)))
            }
            _ => None,
        };
        least_day.is_none_or(|day| day < self.first_plain_day())
    }

    /// What a stored value means, if that can be known.
    pub fn meaning(self, stored: i128, ticks_per_day: i128) -> Option<i128> {
        if stored >= self.first_plain_day() * ticks_per_day {
            return Some(stored);
        }
        // In years that start in March, a leap day comes last. The calendars differ in those of the centuries.
        let year = (4 * (stored.div_euclid(ticks_per_day) - JULIAN_MARCH_OF_YEAR_0) + 3).div_euclid(1461);
        let days = 2 - year.div_euclid(100) + year.div_euclid(400);
        (!self.by_unknown_offset).then_some(stored + days * ticks_per_day)
    }
}
