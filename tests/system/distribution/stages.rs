//! Three workers over Flight.

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_distributed::{DistributedExt, SessionStateBuilderExt, WorkerResolver};
use pagescan_tests::files::pages_of;
use pagescan_tests::tables;

use crate::rig::{Client, RUNTIME, Rig, Truth, assert_mentions};

fn cluster() -> (Rig, Client, Truth) {
    let (rig, facts, small, nested) =
        (Rig::new(), tables::every_type(24_000, 20), tables::every_type(300, 21), tables::nested(12_000));
    for part in 0..6 {
        rig.write(&format!("facts/{part}"), &facts.slice(part * 4000, 4000), pages_of(1000));
    }
    rig.write("small", &small, pages_of(100));
    rig.write("nested", &nested, pages_of(1000).set_max_row_group_row_count(Some(4000)));
    let client = Client::over((0..3).map(|_| rig.served(None, |worker| worker)).collect());
    (rig, client, Truth::of(&[("facts", &facts), ("small", &small), ("nested", &nested)]))
}

fn plan(client: &Client, sql: &str) -> String {
    client.query(&format!("explain analyze {sql}")).0.concat().concat()
}

#[test]
fn scans_and_small_groupings_send_units_and_stay_on_the_coordinator() {
    let (_rig, client, truth) = cluster();
    for sql in [
        "select * from facts where i32_r = 3",
        "select sum(i8) from facts",
        "select word_r, flag, count(*), avg(dec9) from facts group by 1, 2",
    ] {
        let stats = client.agrees(&truth, sql);
        assert_eq!((stats.units_sent, stats.row_groups_read), (6, 6), "{sql}");
        assert!(!plan(&client, sql).contains("Stage"), "{sql}");
    }
    client.agrees(&truth, "select * from nested where id > 3990");
}

#[test]
fn joins_and_large_groupings_run_in_stages_beside_the_data() {
    let (_rig, client, truth) = cluster();
    let cases = [
        ("select i64, text, count(*), sum(dec9) from facts group by 1, 2", "AggregateExec: mode=FinalPartitioned", 6),
        ("select a.id, b.text from facts a join facts b on a.id = b.u16 where a.flag", "HashJoinExec", 12),
        ("select s.word_r, count(*) from facts f join small s on f.i32_r = s.id group by 1", "HashJoinExec", 7),
    ];
    for (sql, operator, row_groups) in cases {
        let stats = client.agrees(&truth, sql);
        assert_eq!((stats.row_groups_read, stats.pages_read), (row_groups, stats.pages_decoded_cpu), "{sql}");
        assert!(stats.units_sent <= 1, "{sql}: {stats:?}");
        let plan = plan(&client, sql);
        let (head, stages) = plan.split_once("─ Stage").unwrap_or_else(|| panic!("{plan}"));
        assert!(!head.contains(operator) && stages.contains(operator) && stages.contains("pages_read"), "{plan}");
    }
}

#[test]
fn other_shapes_are_right_in_stages() {
    let (_rig, client, truth) = cluster();
    let queries = [
        "select count(*), sum(f.id) from small s full join facts f on s.id = f.i16",
        "select count(*) from small a full join small b on a.i8 < b.i8",
        "select id from facts where i32_r not in (select i32_r from small where id < 20)",
        "select id from facts where dec9 > (select max(dec9) from small)",
        "select count(*) from (select id from facts union all select id from small union select u16 from facts) u join small using (id)",
        "select id, row_number() over (order by f.i32_r, id) from facts f join small using (id)",
        "select f.id from facts f join facts g using (id) order by f.i32_r desc, f.id limit 5",
        "select count(*) from (select f.id from facts f join facts g using (id) limit 7)",
        "select n.* from nested n join small s on n.id = s.u8",
        "select count(*) from facts f join (select * from small where id < 0) s using (id)",
        "select count(*) from facts join (values (1), (2)) v(id) using (id)",
        "select count(distinct text), count(distinct id) from facts",
        "select distinct i32, u64 from facts",
        "select id, count(*) filter (where f.flag) over (partition by f.i32_r order by id) from facts f join small using (id)",
        "select id, lag(f.i8) ignore nulls over (partition by f.i32_r order by id) from facts f join small using (id)",
        "select id, count(distinct f.flag) over (partition by f.i32_r) from facts f join small using (id)",
        "select row_number() over (partition by one) from (select 1 as one from facts join small using (id))",
        "select f.id, count(*) over (partition by f.id, s.id) from facts f join small s on f.id = s.id",
    ];
    for sql in queries {
        client.agrees(&truth, sql);
    }
}

#[test]
fn an_error_within_a_stage_names_its_page() {
    let (rig, client, _) = cluster();
    let mut bytes = std::fs::read(rig.path("facts/4")).unwrap();
    bytes[40..400].fill(0xff);
    std::fs::write(rig.path("facts/4"), bytes).unwrap();
    assert_mentions(
        client.error("select count(*) from facts a join facts b using (id)"),
        &["facts/4, column id, row group 0, dictionary page"],
    );
    assert_eq!(client.query("select count(*) from small a join small b using (id)").0, [["300"]]);
}

struct Urls(Vec<url::Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> datafusion::common::Result<Vec<url::Url>> {
        Ok(self.0.clone())
    }
}

#[test]
fn a_stage_that_names_a_file_of_its_own_cannot_open_it() {
    let (rig, outside) = (Rig::new(), tempfile::tempdir().unwrap());
    (0..8).for_each(|file| std::fs::write(outside.path().join(format!("{file}.csv")), "x\n1\n2\n").unwrap());
    let urls = Urls((0..2).map(|_| rig.served(None, |worker| worker).url().unwrap().parse().unwrap()).collect());
    let header = ("pagescan-query".parse().unwrap(), "1".parse().unwrap());
    let session =
        SessionStateBuilder::new_with_default_features().with_config(SessionConfig::new().with_target_partitions(2));
    let session = session.with_distributed_worker_resolver(urls).with_distributed_planner();
    let session = session.with_distributed_passthrough_headers([header].into_iter().collect()).unwrap();
    let context = SessionContext::new_with_state(
        session.with_distributed_file_scan_config_bytes_per_partition(1).unwrap().build(),
    );
    let outcome = RUNTIME.block_on(async {
        context.register_csv("secret", outside.path().to_str().unwrap(), Default::default()).await?;
        context.sql("select x, count(*) from secret group by x").await?.collect().await
    });
    assert_mentions(outcome.unwrap_err(), &["No suitable object store"]);
}
