//! Joins run in an order that suits their tables, on every core, and give the same rows as in any other.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::pages_of;
use rand::prelude::*;

use crate::rig::{Client, Rig, Truth};

on_each_device!(a_build_side_keeps_rows_from_leaving_the_worker);

/// `id` counts from 0, and the other columns go round this many values. Every eleventh `few` is null.
fn table(rows: i64, many: i64, few: i32) -> RecordBatch {
    let small = || (0..rows as i32).map(|row| (row % 11 != 10).then_some(row * 3 % few));
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("many", Arc::new(Int64Array::from_iter_values((0..rows).map(|row| row * 7 % many)))),
        ("few", Arc::new(Int32Array::from_iter(small()))),
        ("name", Arc::new(StringArray::from_iter(small().map(|value| Some(format!("the name of {}", value?)))))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn rig_with(tables: &[(&str, &RecordBatch)], page_rows: usize) -> (Rig, Truth) {
    let rig = Rig::new();
    for (name, batch) in tables {
        rig.write(name, batch, pages_of(page_rows).set_max_row_group_row_count(Some(4 * page_rows)));
    }
    (rig, Truth::of(tables))
}

/// `sales.many` is a shop's id, and `shops.few` a region's.
fn star() -> (Rig, Truth) {
    rig_with(
        &[("sales", &table(80_000, 1000, 50)), ("shops", &table(1000, 10, 20)), ("regions", &table(20, 20, 20))],
        2000,
    )
}

fn plan(client: &Client, sql: &str) -> String {
    client.query(&format!("explain {sql}")).0.pop().unwrap().remove(1)
}

/// The plan's joins and scans, each join before its build side, and that before its probe side.
fn shape(client: &Client, sql: &str) -> String {
    let word = |line: &str| {
        let after = |key: &str| Some(line.split_once(key)?.1.split(',').next()?.to_owned());
        after("location=").or(after("join_type=")).or(line.contains("CrossJoin").then(|| "Cross".to_owned()))
    };
    Vec::from_iter(plan(client, sql).lines().filter_map(word)).join(" ")
}

#[test]
fn the_largest_table_is_streamed_however_the_joins_are_written() {
    let (rig, truth) = star();
    let client = rig.client(None);
    for tables in ["sales, shops, regions", "regions, sales, shops", "shops, regions, sales"] {
        let sql = format!(
            "select sales.id from {tables} where sales.many = shops.id and shops.few = regions.id and regions.many = 1"
        );
        assert_eq!(shape(&client, &sql), "Inner Inner regions shops sales", "{sql}");
        assert!(!plan(&client, &sql).contains("Partitioned"));
        client.agrees(&truth, &sql);
    }
}

#[test]
fn the_smaller_side_is_built() {
    let (rig, _) = star();
    let client = rig.client(None);
    for (from, expected) in [
        ("sales join shops on sales.many = shops.id", "Inner shops sales"),
        ("sales join shops on sales.many = shops.id where sales.few = 1 and sales.id < 9000", "Inner sales shops"),
        ("sales left join shops on sales.many = shops.id", "Right shops sales"),
        ("shops where not exists (select * from sales where sales.many = shops.id)", "LeftAnti shops sales"),
        ("sales where many in (select id from shops)", "RightSemi shops sales"),
        ("sales, regions", "Cross regions sales"),
    ] {
        assert_eq!(shape(&client, &format!("select * from {from}")), expected, "{from}");
    }
}

#[test]
fn a_filter_is_taken_to_choose_keys_that_the_other_side_has() {
    let (rig, _) = rig_with(
        &[("sales", &table(20_000, 100, 500)), ("days", &table(50_000, 1000, 9)), ("items", &table(500, 9, 9))],
        2000,
    );
    let sql = "select * from sales, days, items where sales.many = days.id and sales.few = items.id and days.many = 1";
    assert_eq!(shape(&rig.client(None), sql), "Inner items Inner days sales");
}

#[test]
fn a_semi_join_goes_to_the_table_that_it_thins_out() {
    let (rig, truth) = star();
    let sql = "select sales.id, shops.name from sales join shops on sales.many = shops.id
        where shops.few in (select id from regions where many = 1)";
    assert_eq!(shape(&rig.client(None), sql), "Inner RightSemi regions shops sales");
    rig.client(None).agrees(&truth, sql);
}

#[test]
fn many_tables_are_joined_by_their_keys() {
    let (rig, truth) = star();
    let client = rig.client(None);
    for count in [9, 20, 60] {
        let tables = Vec::from_iter((0..count).map(|at| format!("regions t{at}"))).join(", ");
        let keys = Vec::from_iter((1..count).map(|at| format!("t{}.many = t{at}.id", at - 1))).join(" and ");
        let sql = format!("select t0.id, t{}.name from {tables} where {keys} and t5.id < 9", count - 1);
        assert!(!shape(&client, &sql).contains("Cross"));
        client.agrees(&truth, &sql);
    }
}

#[test]
fn only_a_scan_whose_rows_go_to_every_core_is_spread() {
    let (rig, truth) = star();
    let (client, has_cores) = (rig.client(None), std::thread::available_parallelism().unwrap().get() > 1);
    for (sql, is_spread) in [
        ("select sales.id, shops.name from sales join shops on sales.many = shops.id", true),
        ("select count(distinct upper(name)) from sales", true),
        ("select id, count(*) from sales group by 1", true),
        ("select few, count(*) from sales group by 1", false),
        ("select count(*) over (partition by id) from (select id from sales union all select id from shops)", true),
        ("select id from sales where few = 3", false),
        ("select id from sales where few = 3 order by many", false),
        ("select id from sales order by many", true),
    ] {
        let plan = plan(&client, sql);
        let scan = plan.lines().find(|line| line.contains("location=sales")).unwrap();
        assert_eq!(scan.contains("partitions="), is_spread && has_cores, "{plan}");
        client.agrees(&truth, sql);
    }
    let sorted = "select id from sales order by many desc, id";
    assert_eq!(client.query(sorted).0, truth.query(sorted));
    assert_eq!(client.query("select upper(name) from sales where few > 0 limit 3").0.len(), 3);
}

fn a_build_side_keeps_rows_from_leaving_the_worker(device: Arc<Device>) {
    let (rig, truth) = rig_with(&[("sales", &table(4000, 2000, 1000)), ("shops", &table(2000, 7, 1000))], 1000);
    // Too many to list, and from all over their range.
    let shops = "(select * from shops where id % 3 = 0 and id < 1000) s";
    for from in [
        format!("sales join {shops} on sales.many = s.id"),
        format!("sales join {shops} on sales.few = s.id"),
        format!("sales join {shops} on sales.name = s.name"),
        format!("(select many, count(*) as id from sales group by 1) sales join {shops} on sales.many = s.id"),
    ] {
        let sql = format!("select sales.id, s.id from {from}");
        // A worker in the coordinator's process would run the whole join on its GPU.
        let remote = |device| Client::over(vec![rig.served(device, |worker| worker)]);
        for client in [rig.client(None), remote(Some(&device)), remote(None)] {
            let stats = client.agrees(&truth, &sql);
            assert!(stats.rows_returned <= 2400 && stats.rows_dropped_by_join_keys > 0, "{sql}: {stats:?}");
        }
    }
}

fn random_query(random: &mut StdRng) -> String {
    let input = |random: &mut StdRng| {
        let table = ["a", "b", "c"].choose(random).unwrap();
        match random.random_range(0..8) {
            0 => format!("(select * from {table} where id % 3 = 1)"),
            1 => format!("(select * from {table} where many < 4)"),
            2 => format!("(select min(id) as id, many, few, min(name) as name from {table} group by 2, 3)"),
            3 => format!("(select * from {table} where id < 5 union all select * from b where id > 30)"),
            4 => format!("(select * from {table} order by id desc limit 7)"),
            _ => table.to_string(),
        }
    };
    let condition = |random: &mut StdRng, own: usize, earlier: usize| {
        let term = |random: &mut StdRng, operator: &str| {
            let [one, other] = [(); 2].map(|()| *["id", "id", "many", "few"].choose(random).unwrap());
            let (one, other) = if random.random_bool(0.1) { ("name", "name") } else { (one, other) };
            format!("t{own}.{one} {operator} t{}.{other}", random.random_range(0..earlier))
        };
        let (first, more) = (term(random, "="), *["", "", "", "=", "<", "<>"].choose(random).unwrap());
        if more.is_empty() { first } else { format!("{first} and {}", term(random, more)) }
    };
    let (count, mut from, mut tests) = (random.random_range(2..6), format!("{} t0", input(random)), String::new());
    for at in 1..count {
        let kind = *["", "", "", "", "", "left", "right", "full"].choose(random).unwrap();
        from += &format!(" {kind} join {} t{at} on {}", input(random), condition(random, at, at));
    }
    for at in count..count + random.random_range(0..3) {
        let (not, table) = (if random.random() { "not" } else { "" }, input(random));
        tests += &format!(" and {not} exists (select 1 from {table} t{at} where {})", condition(random, at, count));
    }
    let columns = Vec::from_iter((0..count).map(|at| format!("sum(t{at}.id), count(t{at}.name)")));
    format!("select count(*), {} from {from} where true{tests}", columns.join(", "))
}

#[test]
fn random_joins_give_the_same_rows_as_in_the_order_written() {
    let (rig, truth) = rig_with(&[("a", &table(300, 100, 70)), ("b", &table(40, 25, 31)), ("c", &table(12, 9, 7))], 20);
    let client = rig.client(None);
    for seed in 0..300 {
        client.agrees(&truth, &random_query(&mut StdRng::seed_from_u64(seed)));
    }
}

#[test]
fn keys_leave_no_false_rows_for_an_expression_that_can_fail() {
    let (rig, truth) = star();
    let client = rig.client(None);
    for groups in [
        "select s.id k, 1000000 / count(t.id) x from (select distinct id from shops) s left join sales t on s.id = t.many group by 1",
        "select many k, 1000000 / (count(*) - 1) x from sales group by 1",
    ] {
        let sql = format!("select sum(x) from regions r join ({groups}) q on r.id = q.k");
        client.agrees(&truth, &sql);
    }
    let sql =
        |x| format!("select sum(x) from regions r join (select many k, {x} x from sales group by 1) q on r.id = q.k");
    assert!(plan(&client, &sql("2 * count(*) / 3")).contains("join_keys"));
    assert!(!plan(&client, &sql("9 / (count(*) - 1)")).contains("join_keys"));
}

/// A round that finds its build side empty ends before all partitions of the scan have started.
#[test]
fn each_round_of_a_recursive_query_reads_its_table_once() {
    let (rig, _) = star();
    let client = rig.client(None);
    let sql = "with recursive r(n) as (select 0 union select c + 1 from (select count(*) c from (select n from r where n > 0) x
        join (select many from sales where abs(id) >= 0 limit 10000000) b on b.many = x.n)) select max(n) from r";
    for _ in 0..20 {
        assert_eq!(client.query(sql).0, [["81"]]);
    }
}

#[test]
fn a_series_is_built_only_if_it_is_the_shorter_side() {
    let (rig, _) = star();
    let client = rig.client(None);
    for (series, is_built) in [
        ("generate_series(1, 1000000000000)", false),
        ("range(9000000, 0, -1)", false),
        ("range(0, 9000000, 1000)", true),
        ("range(timestamp '2000-01-01', timestamp '2030-01-01', interval '1 second')", false),
        ("range(date '2000-01-01', date '2030-01-01', interval '1 month')", true),
    ] {
        for from in [format!("sales, {series}"), format!("{series}, sales")] {
            let plan = plan(&client, &format!("select id, value from {from}"));
            assert_eq!(plan.find("LazyMemoryExec") < plan.find("PageScan"), is_built, "{plan}");
        }
    }
}
