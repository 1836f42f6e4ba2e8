//! SQL's types, as JDBC and ODBC tools ask about them.

use std::sync::LazyLock;

use arrow::datatypes::{DataType, FieldRef, Schema};
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType, XdbcDatetimeSubcode};
use pagescan_format::types::plain_schema;

pub static TYPE_INFO: LazyLock<XdbcTypeInfoData> = LazyLock::new(|| {
    use XdbcDataType::*;
    let named = |name: &str, data_type, column_size| XdbcTypeInfo {
        type_name: name.to_owned(),
        data_type,
        sql_data_type: data_type,
        column_size,
        nullable: Nullable::NullabilityNullable,
        searchable: Searchable::Basic,
        ..Default::default()
    };
    let number = |name: &str, data_type, digits| XdbcTypeInfo {
        unsigned_attribute: Some(name.ends_with("UNSIGNED")),
        auto_increment: Some(false),
        num_prec_radix: Some(10),
        ..named(name, data_type, Some(digits))
    };
    let quoted = |prefix: &str, info| XdbcTypeInfo {
        literal_prefix: Some(format!("{prefix}'")),
        literal_suffix: Some("'".to_owned()),
        ..info
    };
    let of_time = |name: &str, data_type, characters, subcode| XdbcTypeInfo {
        sql_data_type: XdbcDatetime,
        datetime_subcode: Some(subcode),
        ..quoted(&format!("{name} "), named(name, data_type, Some(characters)))
    };
    let all = [
        named("BOOLEAN", XdbcBit, Some(1)),
        number("TINYINT", XdbcTinyint, 3),
        number("TINYINT UNSIGNED", XdbcTinyint, 3),
        number("SMALLINT", XdbcSmallint, 5),
        number("SMALLINT UNSIGNED", XdbcSmallint, 5),
        number("INTEGER", XdbcInteger, 10),
        number("INTEGER UNSIGNED", XdbcInteger, 10),
        number("BIGINT", XdbcBigint, 19),
        number("BIGINT UNSIGNED", XdbcBigint, 20),
        number("REAL", XdbcReal, 7),
        number("DOUBLE", XdbcDouble, 15),
        XdbcTypeInfo {
            create_params: Some(vec!["precision".to_owned(), "scale".to_owned()]),
            minimum_scale: Some(0),
            maximum_scale: Some(76),
            ..number("DECIMAL", XdbcDecimal, 76)
        },
        XdbcTypeInfo {
            case_sensitive: true,
            searchable: Searchable::Full,
            ..quoted("", named("VARCHAR", XdbcVarchar, Some(i32::MAX)))
        },
        quoted("X", named("BYTEA", XdbcVarbinary, Some(i32::MAX))),
        // A date shares its subcode with an interval of years.
        of_time("DATE", XdbcDate, 10, XdbcDatetimeSubcode::XdbcSubcodeYear),
        of_time("TIME", XdbcTime, 18, XdbcDatetimeSubcode::XdbcSubcodeTime),
        of_time("TIMESTAMP", XdbcTimestamp, 29, XdbcDatetimeSubcode::XdbcSubcodeTimestamp),
        quoted("INTERVAL ", named("INTERVAL", XdbcInterval, None)),
    ];
    let mut builder = XdbcTypeInfoDataBuilder::new();
    all.into_iter().for_each(|info| builder.append(info));
    builder.build().expect("the list is fixed")
});

/// A table's columns for a listing. JDBC takes a decimal's digits from the metadata alone.
pub fn described(table: &Schema) -> Schema {
    let describe = |field: &FieldRef| {
        let mut field = field.as_ref().clone();
        if let DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) = *field.data_type() {
            let digits = [("PRECISION", precision.to_string()), ("SCALE", scale.to_string())];
            field.metadata_mut().extend(digits.map(|(key, value)| (format!("ARROW:FLIGHT:SQL:{key}"), value)));
        }
        field
    };
    Schema::new(Vec::from_iter(plain_schema(table).fields().iter().map(describe)))
}
