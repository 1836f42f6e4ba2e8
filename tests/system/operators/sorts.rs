//! ORDER BY, with and without a limit.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};

use super::Both;

on_each_device!(
    keys_of_every_type,
    an_order_that_the_engine_keeps_through_other_operators,
    the_labels_of_a_union_are_keys_too,
    a_query_that_is_named_twice_breaks_its_ties_alike,
    top_rows_from_pages,
    top_rows_from_the_cache
);

/// Enough for a sample to be taken first.
const SAMPLED_ROWS: usize = 300_000;

fn keys_of_every_type(device: Arc<Device>) {
    let both = Both::new(&device, 3000);
    for key in ["few", "far", "huge", "flag", "x", "real", "price", "wide", "name", "at"] {
        for order in ["asc", "desc", "asc nulls first", "desc nulls last"] {
            both.same_order(&format!("select * from big order by {key} {order}, word desc, id"));
        }
    }
    both.same_order("select id + 1 from big order by length(name), id limit 40 offset 1500");
}

/// The engine sorts early, and drops the sort above an operator that keeps the order.
fn an_order_that_the_engine_keeps_through_other_operators(device: Arc<Device>) {
    let both = Both::new(&device, 3000);
    for sql in [
        "select a.name from big a join (select distinct few from small) b using (few) order by a.word, a.id",
        "select a.name from (select * from big order by id limit 900) a join small b on a.id = b.id order by a.id",
        "select count(*) from (select * from big order by many, id limit 900) group by many order by many",
        "select name from (select * from big order by id desc limit 900) where flag order by id desc",
    ] {
        assert!(both.compare(sql, |_| {}, 0.0).fragments_run_gpu > 0, "{sql}");
    }
}

fn the_labels_of_a_union_are_keys_too(device: Arc<Device>) {
    let both = Both::new(&device, 3000);
    let union = "(select 2 c, id from big union all select 1 c, id from big)";
    both.same_order(&format!("select c, id + 1 from {union} order by c, 2"));
    both.same_order(&format!("select c, id + 1 from {union} order by c, 2 limit 3"));
    let branch = |label| format!("select '{label}' c, a.id from big a join small b on a.id = b.many");
    let sql = format!("select c, md5(id::text) from ({} union all {}) order by c", branch("b"), branch("a"));
    assert!(both.compare(&sql, |rows| rows.iter_mut().for_each(|row| row.truncate(1)), 0.0).fragments_run_gpu > 0);
}

fn a_query_that_is_named_twice_breaks_its_ties_alike(device: Arc<Device>) {
    let both = Both::new(&device, 100_000);
    for (query, rows) in [
        ("select id, row_number() over (order by few) r from big", "100000"),
        ("select id, few r from big order by few limit 500", "500"),
    ] {
        let sql = format!("with t as ({query}) select count(*) from t a join t b using (id, r)");
        for client in [&both.gpu, &both.cpu] {
            assert_eq!(client.query(&sql).0, [[rows]], "{sql}");
        }
        assert!(!both.plan(&sql).contains("OnGpu"), "{sql}");
    }
}

fn top_rows(both: &Both) {
    both.same_order("select id, name from big order by name desc, x, id limit 25");
    // Nearly every row that could be taken ties with the last.
    both.same_order("select few from big where flag order by few limit 1000");
    // The sample finds too few.
    both.same_order("select few from big where id % 1000 = 3 order by few limit 200");
    both.same_order("select id / 2 k, count(*) n, max(word) from big group by 1 order by 3 desc, k limit 5");
}

fn top_rows_from_pages(device: Arc<Device>) {
    let both = Both::new(&device, SAMPLED_ROWS);
    top_rows(&both);
    let stats = both.same_order("select id, word from big order by id desc limit 3");
    assert!(stats.rows_pruned_by_dynamic_filter > SAMPLED_ROWS as u64 * 9 / 10, "{stats:?}");
    // Each of the 15 columns has 12 pages, and only the key's are all needed.
    let stats = both.same_order("select * from big order by at desc nulls last, id limit 2");
    assert!(stats.pages_read <= 2 * 12 + 2 * 15 + 4, "{stats:?}");
}

fn top_rows_from_the_cache(device: Arc<Device>) {
    top_rows(&Both::cached(&device, SAMPLED_ROWS));
}
