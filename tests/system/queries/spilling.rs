//! Sorts, groups and joins beyond their memory give what they give within it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use pagescan_coordinator::Settings;
use pagescan_tests::files::pages_of;
use pagescan_worker::Stats;

use crate::rig::{Client, Rig, assert_mentions};

const ROWS: i64 = 100_000;
const MEMORY: usize = 8 << 20;

/// The keys have nulls and repeats, and `x` has both zeros and NaN.
fn table(seed: i64) -> RecordBatch {
    let keys = || {
        (0..ROWS)
            .map(move |id| (id % 97 != seed).then_some(id * (7919 + 2 * seed) % (ROWS - 999 * seed) / 2 + 3000 * seed))
    };
    let float = |(id, key): (i64, Option<i64>)| match id % 20_000 {
        0 => Some(0.0),
        1 => Some(-0.0),
        2 => Some(f64::NAN),
        _ => key.map(|key| key as f64 + 0.5),
    };
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS))),
        ("k", Arc::new(Int64Array::from_iter(keys()))),
        ("x", Arc::new(Float64Array::from_iter((0..).zip(keys()).map(float)))),
        ("s", Arc::new(StringArray::from_iter(keys().map(|key| Some(format!("{:090}", key?)))))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

struct Both {
    rig: Rig,
    roomy: Client,
    tight: Client,
}

fn tight(rig: &Rig, change: impl FnOnce(&mut Settings)) -> Client {
    let mut settings = Settings { engine_memory: MEMORY, spill_dir: rig.path("spill"), ..Settings::default() };
    change(&mut settings);
    Client::with(vec![rig.worker(None, None)], settings)
}

impl Both {
    fn new() -> Self {
        let mut rig = Rig::new();
        rig.settings.writable = vec!["out".to_owned()];
        for (name, seed) in [("a", 0), ("b", 1)] {
            rig.write(name, &table(seed), pages_of(2000).set_max_row_group_row_count(Some(20_000)));
        }
        std::fs::create_dir(rig.path("spill")).unwrap();
        Self { roomy: rig.client(None), tight: tight(&rig, |_| {}), rig }
    }

    #[track_caller]
    fn spills(&self, sql: &str) -> Stats {
        let ((actual, stats), (expected, usual)) = (self.tight.query(sql), self.roomy.query(sql));
        assert!(actual == expected, "{sql}: {:?}", actual.iter().zip(&expected).find(|(one, other)| one != other));
        assert!(stats.bytes_spilled > 0 && usual.bytes_spilled + usual.plans_rerun == 0, "{sql}");
        stats
    }
}

#[test]
fn sorts_windows_and_groups() {
    let both = Both::new();
    for sql in [
        "select id, s from a order by s desc, x, id",
        "select id, s from a order by s, id limit 90000 offset 5",
        "select sum(n * id), max(s) from (select id, s, rank() over (order by s, id) as n from a)",
        "select count(*), sum(n * m), max(t) from (select count(*) n, sum(id) m, min(s) t from a group by s, id % 3)",
        "select count(*), sum(n * n), max(t) from (select count(*) n, max(s) t from a group by x)",
        "select count(*), max(t) from (select distinct s || id as t from a)",
        "select count(*), sum(n * k), max(s) from (select k, s, count(*) n from a group by rollup (k, s))",
        "select count(*), max(s) from (select k, s from a intersect select k, s from b)",
    ] {
        both.spills(sql);
    }
    assert_eq!(both.rig.path("spill").read_dir().unwrap().count(), 0);
}

#[test]
fn every_kind_of_join() {
    let both = Both::new();
    let totals = "count(*), count(a.s), count(b.s), sum(a.id * 3 + b.id), max(a.s || b.s)";
    let pairs = [
        ("join", "arrow_cast(a.s, 'Dictionary(Int32, Utf8)') = arrow_cast(b.s, 'Dictionary(Int32, Utf8)')"),
        ("join", "a.x = b.x and a.k % 2 = b.k % 2 and a.id % 3 <> b.id % 3"),
        ("join", "a.k is not distinct from b.k and a.id % 500 = b.id % 500"),
        ("left join", "a.k = b.k and a.id < b.id"),
        ("right join", "a.k = b.k and a.id < b.id"),
        ("full join", "a.k = b.k and a.id < b.id"),
    ];
    let exists = "exists (select 1 from b where b.s = a.s and b.id > a.id)";
    let marks = [exists.to_owned(), format!("not {exists}"), format!("id % 2 = 0 or {exists}")];
    // The smaller side is built, so these joins are planned the other way round.
    let fewer = "(select * from b where id < 90000)";
    let pairs = pairs.map(|(kind, on)| format!("select {totals} from a {kind} {fewer} b on {on}"));
    for sql in pairs.into_iter().chain(marks.map(|test| format!("select count(*), sum(id) from a where {test}"))) {
        assert_eq!(both.spills(&sql).plans_rerun, 1, "{sql}");
    }
}

#[test]
fn a_join_without_keys_must_fit_but_its_inputs_spill() {
    let both = Both::new();
    let sql = "select count(*), max(a.s || b.s) from a left join b on a.id + 99990 < b.id and a.s <> b.s";
    assert_mentions(both.tight.error(sql), &["--engine-memory"]);
    both.spills(
        "select count(*), sum(n), sum(m) from (values (3), (1000000)) v(m)
         left join (select rank() over (order by s, id) as n from a) on n < m and n % 7 = 2",
    );
}

#[test]
fn a_copy_is_written_once() {
    let (both, joined) = (Both::new(), "select a.id, a.s, b.s as t from a join b using (k)");
    assert_eq!(both.tight.query(&format!("copy ({joined}) to 'out/'")).1.plans_rerun, 1);
    let totals = |source: &str| both.roomy.query(&format!("select count(*), sum(id), max(s || t) from {source}")).0;
    assert_eq!(totals("'out/'"), totals(&format!("({joined})")));
}

#[test]
fn a_query_that_cannot_spill_fails_alone() {
    let both = Both::new();
    let (large, small) = ("select s, s || id from a order by 2", "select s from a where id < 35000 order by 1");
    let bounded = tight(&both.rig, |settings| settings.spill_limit = 10 << 20);
    assert_mentions(bounded.error(large), &["cannot spill", "--spill-limit"]);
    assert_eq!(bounded.query(small).0.len(), 35_000);
    let nowhere = tight(&both.rig, |settings| settings.spill_dir.push("absent"));
    assert_mentions(nowhere.error(large), &["cannot spill", "absent", "--spill-dir"]);
    assert_mentions(tight(&both.rig, |settings| settings.spill_limit = 0).error(large), &["--engine-memory"]);
}
