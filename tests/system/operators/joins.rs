//! Every kind of join, on every kind of key.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};

use super::Both;

on_each_device!(
    pairs_with_duplicates_nulls_and_a_condition,
    semi_anti_and_mark_joins,
    keys_of_every_type,
    joins_within_joins_from_the_cache,
    a_join_with_more_rows_than_its_inputs,
    build_keys_prune_the_other_scan,
    groups_that_a_join_would_drop_are_not_made,
);

fn pairs_with_duplicates_nulls_and_a_condition(device: Arc<Device>) {
    let both = Both::new(&device, 2000);
    for kind in ["inner", "left", "right", "full"] {
        both.same_rows(&format!(
            "select a.id, a.name, b.id, b.word from big a {kind} join small b on a.many = b.many and a.few < b.few"
        ));
    }
}

fn semi_anti_and_mark_joins(device: Arc<Device>) {
    let both = Both::new(&device, 2000);
    for (outer, inner) in [("big", "small"), ("small", "big")] {
        let partner = format!("(select * from {inner} b where a.many = b.many and a.few <> b.few)");
        for test in [format!("exists {partner}"), format!("not exists {partner}"), format!("flag or exists {partner}")]
        {
            both.same_rows(&format!("select id from {outer} a where {test}"));
        }
    }
    for least in [-1000, 1000] {
        both.same_rows(&format!("select id from big where many not in (select many from small where id > {least})"));
    }
    both.same_rows("select id from big where many not in (select many from small where many > 0)");
    both.same_rows("select few, word from big intersect select few, word from small");
}

fn keys_of_every_type(device: Arc<Device>) {
    let both = Both::new(&device, 2000);
    for keys in ["far", "x", "name", "huge, flag", "wide, few", "price, word"] {
        both.same_rows(&format!("select a.id, b.id from big a join small b using ({keys})"));
    }
    both.same_rows("select a.id, b.id from big a join small b on a.few + 1 = b.many");
    both.same_rows("select a.id, b.id from big a join small b on a.many < b.few * 60 and a.id < b.id");
}

fn joins_within_joins_from_the_cache(device: Arc<Device>) {
    let both = Both::cached(&device, 2000);
    let stats = both.same_rows(
        "select a.name, b.name, c.word, c.id from small a full join big b on a.many = b.many and b.flag
         left join small c on b.far = c.far
         where coalesce(a.price, 0) <= (select avg(price) from big) + 50",
    );
    assert!(stats.gpu_cache_hits > 0 && stats.pages_read == 0, "{stats:?}");
}

/// Its first guess at the room for rows and for text is far too small.
fn a_join_with_more_rows_than_its_inputs(device: Arc<Device>) {
    Both::new(&device, 2000).same_rows("select a.name, b.id from big a join small b using (few)");
}

fn build_keys_prune_the_other_scan(device: Arc<Device>) {
    let both = Both::new(&device, 2400);
    let sql =
        |most: i32| format!("select a.name, b.id from big a join small b on a.id = b.id where b.id + b.few < {most}");
    // A page has 200 rows.
    assert_eq!(both.same_rows(&sql(100)).rows_pruned_by_dynamic_filter, 2200);
    assert_eq!(both.same_rows(&sql(-100)).rows_pruned_by_dynamic_filter, 2400);
}

fn groups_that_a_join_would_drop_are_not_made(device: Arc<Device>) {
    let stats = Both::new(&device, 2400).same_rows(
        "select b.id, n from (select id, max(name) n from big group by id) a join small b on a.id = b.id and b.id + b.few < 100",
    );
    assert_eq!(stats.rows_pruned_by_dynamic_filter, 2200);
}
