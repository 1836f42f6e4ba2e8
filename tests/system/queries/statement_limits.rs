//! A statement past a limit of depth, size or memory is refused by that limit's name, and the next one runs.

use std::time::Duration;

use arrow::array::Int64Array;
use futures::TryStreamExt;
use pagescan_coordinator::Settings;
use pagescan_tests::files::pages_of;
use pagescan_worker::ErrorKind;

use crate::rig::{Client, RUNTIME, Rig, assert_mentions, column};

const MEMORY: usize = 16 << 20;

/// Over a table `t` of one column, `x`.
fn client(rig: &Rig) -> Client {
    rig.write("t", &column("x", Int64Array::from(vec![Some(1), None])), pages_of(2));
    Client::with(
        vec![rig.worker(None, None)],
        Settings { engine_memory: MEMORY, spill_limit: 0, ..Settings::default() },
    )
}

fn nested(form: &str, depth: usize, core: &str) -> String {
    let (before, after) = form.split_once('@').unwrap();
    format!("{}{core}{}", before.repeat(depth), after.repeat(depth))
}

/// Each of the CTEs up to `last` is `form`, where `@` is the one before it.
fn chained(first: &str, form: &str, count: usize) -> String {
    let link = |at: usize| format!(", t{} as ({})", at + 1, form.replace('@', &format!("t{at}")));
    format!("with t0 as ({first}){}, last as (select * from t{count})", String::from_iter((0..count).map(link)))
}

fn list(count: usize, item: impl Fn(usize) -> String, separator: &str) -> String {
    Vec::from_iter((0..count).map(item)).join(separator)
}

#[track_caller]
fn refuses(client: &Client, cases: &[(String, &str)]) {
    for (sql, limit) in cases {
        assert_mentions(client.error(sql), &[limit]);
        assert_eq!(client.query("select max(x) from t").0, [["1"]]);
    }
}

#[test]
fn what_is_too_deep_to_parse() {
    let cases = [
        (nested("explain @", 5000, "select 1"), "nests over 100"),
        (format!("select {}", nested("interval @", 50_000, "'1' day")), "nests too deeply"),
        (format!("select cast(null as {})", nested("struct<a int, b @>", 5000, "int")), "nests over 100"),
        (format!("select cast(null as int{})", "[]".repeat(5000)), "nests over 100"),
        (format!("select arrow_cast(null, '{}')", nested("List(@)", 20_000, "Int8")), "500 pairs of brackets"),
        (format!("select arrow_cast(null, '{}')", nested("List(@)", 200, "Int8")), "a type nests over 100"),
        (format!("select {}", nested("cast(@)", 30, "1")), "limit of tries"),
        (format!("select 1{}", " + 1".repeat(2001)), "over 2000 operators"),
        (format!("select 1{}", "::int".repeat(50_000)), "over 2000 operators"),
        (format!("select 1{}", "+1".repeat(130_000)), "over 250000 words"),
        (format!("select 1{} +", "+1".repeat(100_000)), "Expected: an expression"),
        (format!("select 1, 2{}", " union select 1, 2".repeat(2001)), "over 2000 operators"),
        (format!("select * from t{}", " pivot(sum(x) for x in (1, 2))".repeat(2001)), "over 2000 operators"),
        (format!("select 1 from t{}", ", t".repeat(2001)), "over 2000 operators"),
    ];
    refuses(&client(&Rig::new()), &cases);
}

#[test]
fn what_doubles_while_it_is_planned() {
    let doubled =
        |form: &str, clause: &str| format!("{} select * from last {clause}", chained("select x from t", form, 40));
    let grouped = |keys: String| format!("select count(*) from t group by {keys}");
    let cases = [
        (format!("select {} from t", nested("coalesce(@, x)", 26, "x")), "parts, the limit"),
        (format!("select x = 1{} from t", " between true and true".repeat(40)), "nested BETWEEN"),
        (
            format!(
                "select {} from t window w as (order by x in ({}))",
                list(1000, |at| format!("sum(x) over w as s{at}"), ", "),
                list(1000, |at| at.to_string(), ", ")
            ),
            "named windows",
        ),
        (format!("select {}", nested("(select @ from t limit 1)", 22, "x")), "each level doubles"),
        (
            format!("select x from t where {}", nested("x not in (select x from t where @)", 12, "true")),
            "each level doubles",
        ),
        (format!("select {} from t", nested("[case when x > 0 then @ end][1]", 20, "x")), "CASE nests"),
        (doubled("select x from @ union all select x from @", ""), "over 25000 steps"),
        (doubled("select struct(x, x) as x from @", ""), "types have over"),
        (doubled("select x + x as x from @", "where x > 0"), "parts, the limit"),
        (grouped(format!("cube ({})", list(28, |at| format!("x + {at}"), ", "))), "4096 grouping sets"),
        (grouped(list(20, |at| format!("rollup (x + {at})"), ", ")), "4096 grouping sets"),
        ("select approx_percentile_cont(x, 0.5, 100000000000) from t".to_owned(), "10000 centroids"),
        ("select arrow_cast(null, 'FixedSizeBinary(2000000000)')".to_owned(), "64 KiB"),
        ("select levenshtein(repeat('a', 100000), repeat('b', 100000))".to_owned(), "10^9"),
    ];
    let rig = Rig::new();
    let client = client(&rig);
    refuses(&client, &cases);
    assert_eq!(
        client.query(&doubled("select x + x as x from @", "order by x limit 1")).0,
        [[(1_i64 << 40).to_string()]]
    );

    client.query("create view v0 as select x from t");
    let view = |at: usize| format!("create view v{} as select x from v{at} union all select x from v{at}", at + 1);
    assert_mentions((0..40).find_map(|at| client.try_batches(&view(at)).err()).unwrap(), &["over 25000 steps"]);
}

#[test]
fn what_needs_more_than_engine_memory() {
    let wide = "(select arrow_cast(repeat('x', 100000 + x), 'LargeUtf8') as s, x from t)";
    let doubled = |first: &str| format!("{} select * from last", chained(first, "select x || x as x from @", 40));
    let statements = [
        "select repeat('x', 2000000000)".to_owned(),
        format!("select {}", nested("replace(@, 'a', repeat('a', 1000))", 4, "'a'")),
        "select max(lpad(value::text, 1000000)) from range(100000)".to_owned(),
        "select array_repeat(x, 2000000000) from t".to_owned(),
        "select array_resize([x], 2000000000, 0) from t".to_owned(),
        "select generate_series(timestamp '2000-01-01', timestamp '2100-01-01', interval '1 second')".to_owned(),
        doubled("select x::text as x from t"),
        doubled("select [x] as x from t"),
        "with recursive r as (select 'x' as s union all select s || s from r) select max(length(s)) from r".to_owned(),
        "select repeat('x', 100000) from range(100000)".to_owned(),
        "select string_agg(value::text, repeat('x', 100000)) from range(100000)".to_owned(),
        format!("select s from {wide}, range(100000)"),
        format!("select s from {wide} join range(100000) on x = value / 1000000 + 1"),
        format!("select s, unnest(range(x * 100000)) from {wide}"),
        "select max(s - value) from (select value, sum(value) over () as s from range(300000000))".to_owned(),
        "select max(n) from (select lead(value, 1000000000) over () as n from range(300000000))".to_owned(),
        "select array_agg(value) over () from range(100000)".to_owned(),
        "select lag(value::text, 9000, repeat('x', 1000000)) over (order by value) from range(8192)".to_owned(),
        "select to_char(to_timestamp(value), repeat('%c', 10000)) from range(8192)".to_owned(),
        "select first_value(repeat('x', case when value = 0 then 1000000 end)) over () from range(100000)".to_owned(),
        format!("select count(*) from range(100000) group by cube ({})", list(10, |at| format!("value + {at}"), ", ")),
    ];
    refuses(&client(&Rig::new()), &statements.map(|sql| (sql, "--engine-memory")));
}

#[test]
fn what_keeps_within_the_limits_is_answered() {
    let rig = Rig::new();
    let client = client(&rig);
    let cases = [
        (format!("select count(*) from t where x in ({})", list(20_000, |at| at.to_string(), ", ")), "1"),
        (format!("select {} from t where x = 1", nested("case when x = 7 then 0 else @ end", 40, "x")), "1"),
        (format!("select length('a'{}) from t where x = 1", " || x".repeat(200)), "201"),
        ("select 'a' || x || null from t where x = 1".to_owned(), "NULL"),
        (
            "select max(x) as m from t group by x order by m desc nulls last limit 10000000000 offset 1".to_owned(),
            "NULL",
        ),
        // Each of these takes several times the memory in all, and little of it at once.
        (
            "select max(s) from (select sum(value) over (rows 3 preceding) as s from range(400000))".to_owned(),
            "1599990",
        ),
        ("select sum(length(repeat(value::text, 50))) from range(200000)".to_owned(), "54444500"),
    ];
    for (sql, expected) in cases {
        assert_eq!(client.query(&sql).0, [[expected]]);
    }
}

#[test]
fn a_loose_bound_refuses_nothing_that_fits() {
    let client =
        Client::with(vec![Rig::new().worker(None, None)], Settings { engine_memory: 64 << 20, ..Settings::default() });
    let replaced = "regexp_replace(value || repeat('a', 200), '^1', repeat('b', 200))";
    let sql = format!("select sum(length({replaced})), count(*) filter (where {replaced} like 'b%') from range(8000)");
    assert_eq!(client.query(&sql).0, [[(30_890 + 8000 * 200 + 1111 * 199).to_string(), "1111".to_owned()]]);
}

#[test]
fn tables_in_memory_count_until_they_are_dropped() {
    let rig = Rig::new();
    let client = client(&rig);
    // Three eighths of the memory.
    let rows = MEMORY * 3 / 64;
    let (create, insert) = (
        |name| format!("create or replace table {name} as select * from range({rows})"),
        format!("insert into a select * from range({rows})"),
    );
    client.query(&create("a"));
    client.query(&create("b"));
    let replace = "create or replace table a as select * from range(300000000)".to_owned();
    refuses(&client, &[create("c"), insert.clone(), replace].map(|sql| (sql, "a table in memory")));
    assert_eq!(client.query("select count(*) from a").0, [[rows.to_string()]]);
    client.query("drop table b");
    client.query(&insert);
    assert_mentions(client.error(&create("c")), &["--engine-memory"]);
    assert_eq!(client.query("select count(*) from a").0, [[(2 * rows).to_string()]]);
}

#[test]
fn results_that_nobody_reads_count() {
    let rig = Rig::new();
    let client = client(&rig);
    rig.write("long", &column("x", Int64Array::from_iter_values(0..1_000_000)), pages_of(20_000));
    let outcomes = RUNTIME.block_on(async {
        let mut stalled = Vec::new();
        for _ in 0..12 {
            stalled.push(client.0.plan("select * from long").await.unwrap().run());
        }
        while client.0.queries().under_way().len() == stalled.len() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let count = async |rows, batch: arrow::array::RecordBatch| Ok(rows + batch.num_rows());
        futures::future::join_all(stalled.into_iter().map(|batches| batches.try_fold(0, count))).await
    });
    assert!(outcomes.iter().any(Result::is_ok) && outcomes.iter().any(Result::is_err));
    for outcome in outcomes {
        match outcome {
            Ok(rows) => assert_eq!(rows, 1_000_000),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Overloaded);
                assert_mentions(error, &["stopped reading"]);
            }
        }
    }
}
