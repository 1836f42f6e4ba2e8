//! A comparison with a cast or a finer timestamp means what it says, and still prunes where it can.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Int64Array, RecordBatch, TimestampMillisecondArray, TimestampNanosecondArray,
};
use pagescan_tests::files::pages_of;

use crate::rig::Rig;

/// A row group for each row. `at` is -1, 0 and 1 ms, then an hour, then null.
fn table() -> Rig {
    let at = TimestampMillisecondArray::from(vec![Some(-1), Some(0), Some(1), Some(3_600_000), None]);
    let price = Decimal128Array::from(vec![Some(-350), Some(300), Some(349), Some(350), None]);
    let columns: [(&str, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..5))),
        ("at", Arc::new(at.clone())),
        ("at_utc", Arc::new(at.with_timezone("UTC"))),
        ("price", Arc::new(price.with_precision_and_scale(10, 2).unwrap())),
        ("n", Arc::new(Int64Array::from(vec![Some(1), Some(100), Some(1000), Some(-1000), None]))),
    ];
    let rig = Rig::new();
    rig.write("t", &RecordBatch::try_from_iter(columns).unwrap(), pages_of(1).set_max_row_group_row_count(Some(1)));
    rig
}

/// `expected` has `t`, `f` or `n` for each row. Returns the row groups that the filter read.
#[track_caller]
fn check(rig: &Rig, condition: &str, expected: &str) -> u64 {
    let client = rig.client(None);
    let values = client.query(&format!("select {condition} from t order by id")).0.concat();
    assert_eq!(String::from_iter(values.iter().map(|value| value[..1].to_lowercase())), expected, "{condition}");
    let kept = Vec::from_iter(expected.match_indices('t').map(|(id, _)| id.to_string()));
    let (rows, stats) = client.query(&format!("select id from t where {condition} order by id"));
    assert_eq!(rows.concat(), kept, "where {condition}");
    stats.row_groups_read
}

#[test]
fn a_timestamp_is_not_cut_to_its_columns_unit() {
    let rig = table();
    let cases = [
        ("AT < HALF", "ttffn"),
        ("AT <= HALF", "ttffn"),
        ("AT > HALF", "ffttn"),
        ("AT >= HALF", "ffttn"),
        ("HALF > AT", "ttffn"),
        ("AT = HALF", "ffffn"),
        ("AT <> HALF", "ttttn"),
        ("AT > BEFORE", "ftttn"),
        ("AT <= BEFORE", "tfffn"),
        ("AT = ONE", "fftfn"),
        ("AT >= ONE", "ffttn"),
        ("AT is not distinct from HALF", "fffff"),
        ("AT is distinct from HALF", "ttttt"),
        ("AT between HALF and ONE", "fftfn"),
        ("AT not between BEFORE and HALF", "tfttn"),
        ("AT in (HALF, ONE)", "fftfn"),
        ("AT in (HALF, BEFORE, ONE, '1970-01-01T00:00:00.0015', '1970-01-01T01:00:00')", "ffttn"),
        ("AT not in (HALF, BEFORE, '1970-01-01T00:00:00.0015', '1970-01-01T00:00:00.0016')", "ttttn"),
        ("AT in (HALF, BEFORE, ONE, '1970-01-01T00:00:00.0015', null)", "nntnn"),
        ("AT < timestamp ONE - interval '500 microseconds'", "ttffn"),
        ("arrow_cast(AT, 'Timestamp(Microsecond, None)') >= HALF", "ffttn"),
    ];
    for column in ["at", "at_utc"] {
        for (condition, expected) in cases {
            let condition = condition
                .replace("AT", column)
                .replace("HALF", "'1970-01-01T00:00:00.0005'")
                .replace("BEFORE", "'1969-12-31T23:59:59.9995'")
                .replace("ONE", "'1970-01-01T00:00:00.001'");
            let read = check(&rig, &condition, expected);
            let could_prune = !condition.contains("null") && !condition.contains("arrow_cast(at_utc");
            assert!(read == expected.matches('t').count() as u64 || !could_prune, "{condition} read {read}");
        }
    }
}

#[test]
fn a_cast_that_changes_values_is_done_before_the_comparison() {
    let rig = table();
    for (condition, expected) in [
        ("cast(price as int) = 3", "ftttn"),
        ("cast(price as int) > -4 and cast(price as bigint) <= 3", "ttttn"),
        ("cast(price as decimal(10, 0)) = 4", "ffftn"),
        ("cast(price as decimal(10, 1)) in (1, 2, 3.5::decimal(10, 1), 4, 5)", "ffttn"),
        ("arrow_cast(price, 'Int64') = 3", "ftttn"),
        ("array_has([1, 2, 3, 4, 5], cast(price as bigint))", "ftttn"),
        ("cast((select max(price) from t) as int) = 3", "ttttt"),
        ("cast(n as decimal(10, -1)) = 100", "ftffn"),
        ("try_cast(n as tinyint) > 5", "ftnnn"),
        ("(at at time zone 'Europe/Berlin') = '1970-01-01T00:00:00Z'", "ffftn"),
        ("(at at time zone 'Europe/Berlin') <= '1969-12-31T23:00:00'", "ttffn"),
    ] {
        check(&rig, condition, expected);
    }
    assert_eq!(check(&rig, "cast(price as decimal(20, 4)) = 3.5::decimal(20, 4)", "ffftn"), 1);
}

#[test]
fn a_timestamp_is_found_in_a_list_of_a_finer_unit() {
    let rig = table();
    let list = "arrow_cast([500, 1000, 3600000000], 'List(Timestamp(Microsecond, None))')";
    let (rows, stats) = rig.client(None).query(&format!("select id from t where at = any({list}) order by id"));
    assert_eq!((rows.concat(), stats.row_groups_read), (vec!["2".to_owned(), "3".to_owned()], 2));
}

#[test]
fn nested_casts_plan_in_little_memory() {
    check(&table(), &format!("price{} = 3", "::int::decimal(10, 2)".repeat(40)), "ftttn");
}

#[test]
fn a_column_without_a_zone_is_read_as_utc_beside_a_constant_with_one() {
    let rig = table();
    for (condition, expected) in [
        ("at < ZERO", "tfffn"),
        ("ZERO <= at", "ftttn"),
        ("at between ZERO and ZERO + interval '1 minute'", "fttfn"),
        ("at in (ZERO, ZERO + interval '1 hour')", "ftftn"),
        ("array_has([ZERO], at)", "ftffn"),
        ("at = from_unixtime(0, 'Asia/Tokyo')", "ftffn"),
    ] {
        let condition = condition.replace("ZERO", "(timestamp '1970-01-01 01:00:00' at time zone 'Europe/Berlin')");
        assert_eq!(check(&rig, &condition, expected), expected.matches('t').count() as u64, "{condition}");
    }
}

#[test]
fn a_year_that_the_columns_type_cannot_hold_is_still_compared() {
    let days = [Some(-1), Some(0), Some(365), Some(730), None];
    let at = TimestampNanosecondArray::from_iter(days.map(|day| day.map(|day| day * 86_400_000_000_000)));
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..5))),
        ("at", Arc::new(at.clone())),
        // There, 1986 began at a quarter past midnight.
        ("at_kathmandu", Arc::new(at.with_timezone("Asia/Kathmandu"))),
    ];
    let rig = Rig::new();
    rig.write("t", &RecordBatch::try_from_iter(columns).unwrap(), pages_of(1).set_max_row_group_row_count(Some(1)));
    for (condition, expected) in [
        ("extract(year from at) <> 9999", "ttttn"),
        ("extract(year from at) between 1 and 1970", "ttffn"),
        ("date_part('year', at) <= 2262", "ttttn"),
        ("date_part('year', at) not in (1970, 9999)", "tfttn"),
        ("date_part('year', at_kathmandu) < 1986", "ttttn"),
    ] {
        check(&rig, condition, expected);
    }
    assert_eq!(check(&rig, "extract(year from at) = 1970", "ftffn"), 1);
    assert_eq!(check(&rig, "1970::int = extract(year from at)", "ftffn"), 1);
    assert_eq!(check(&rig, "extract(year from at) in (1970, 1972)", "ftftn"), 2);
    assert_eq!(check(&rig, "extract(year from at) between 1970 and 1971", "fttfn"), 2);
}

#[test]
fn such_casts_keep_their_meaning_and_names_anywhere_in_a_query() {
    let rig = table();
    let client = rig.client(None);
    for (sql, expected) in [
        ("select count(*) from (select cast(price as int) as whole from t) where whole = 3", "3"),
        ("select count(*) from (select at::timestamp as fine from t) where fine < '1970-01-01T00:00:00.0005'", "2"),
        ("select count(*) filter (where cast(price as int) = 3) from t", "3"),
        ("select sum(cast(price as bigint) + 1), sum(cast(price as bigint) + 2) from t", "10 14"),
        ("select count(*) from t group by rollup (cast(price as int) = 3) order by 1", "1 1 3 5"),
        ("select count(*) from t a left join t b on a.id = b.id and cast(b.price as int) = 3 where b.id > 0", "3"),
        ("select count(*) over (partition by cast(price as int) = 3) from t order by id", "1 3 3 3 1"),
        ("select count(*) from t where (case when exists (select 1 from t) then 3.5::decimal(3, 1) end)::int = 3", "5"),
        ("select id from t order by cast(price as int) = 3 desc, id", "4 1 2 3 0"),
    ] {
        assert_eq!(client.query(sql).0.concat().join(" "), expected, "{sql}");
    }
    client.query("prepare whole(decimal(10, 2)) as select cast($1 as int) = 3");
    assert_eq!(client.query("execute whole(3.25)").0.concat(), ["true"]);
    let (batches, _) = client.try_batches("select cast(price as int) from t").unwrap();
    assert_eq!(batches[0].schema().field(0).name(), "t.price");
}
