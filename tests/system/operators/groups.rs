//! Groups, and every aggregate that a GPU finishes.

use std::sync::Arc;

use pagescan_kernels::{Device, on_each_device};

use super::Both;

on_each_device!(
    exact_totals_of_few_and_many_groups,
    a_late_key_with_half_of_the_rows,
    keys_of_every_type,
    distinct_values_beside_other_totals,
    spreads,
    groups_of_groups_from_the_cache,
);

const TOTALS: &str = "count(*), count(x), sum(many), sum(price), sum(wide), sum(x), avg(price), avg(few), min(far),
    max(huge), min(x), max(real), min(price), max(day), min(name), max(name), max(upper(word)), bool_and(flag),
    sum(many) filter (where flag)";

fn exact_totals_of_few_and_many_groups(device: Arc<Device>) {
    let both = Both::new(&device, 5000);
    // There are copies of the first thousand groups' states.
    for divisor in [3, 3000] {
        both.same_rows(&format!("select id % {divisor}, {TOTALS} from big group by 1"));
    }
    for least in [0, 5000] {
        both.same_rows(&format!("select {TOTALS} from big where abs(id) >= {least}"));
    }
}

/// It comes after the groups that have copies in the table.
fn a_late_key_with_half_of_the_rows(device: Arc<Device>) {
    let key = "case when id > 2000 and id % 2 = 0 then -1 else id % 3001 end";
    let sql = format!("select {key}, count(*), sum(wide), max(x), min(name), var(few) from big group by 1 order by 1");
    for both in [Both::new(&device, 9000), Both::cached(&device, 9000)] {
        both.on_gpu(&sql, |_| {}, 1e-9);
    }
}

fn keys_of_every_type(device: Arc<Device>) {
    let both = Both::new(&device, 5000);
    for keys in ["x", "name", "few, flag, word", "huge, wide, real, price, at"] {
        both.same_rows(&format!("select {keys}, max(word) from big group by {keys}"));
    }
    both.same_rows("select distinct lower(word), abs(few) from big");
}

fn distinct_values_beside_other_totals(device: Arc<Device>) {
    let both = Both::new(&device, 5000);
    let totals =
        "count(distinct name), count(distinct many), count(distinct x), sum(distinct price), count(*), max(day)";
    both.same_rows(&format!("select few, {totals} from big group by few"));
    both.same_rows(&format!("select {totals} from big"));
}

fn spreads(device: Arc<Device>) {
    let both = Both::new(&device, 5000);
    // A large mean must not swallow a small spread.
    let totals =
        "var(x), var_pop(x + 1e9), stddev(many), stddev_pop(x), covar(x, many), covar_pop(x, real), corr(x, many)";
    for divisor in [3, 2500] {
        both.on_gpu(&format!("select id % {divisor}, {totals} from big group by 1 order by 1"), |_| {}, 1e-6);
    }
}

fn groups_of_groups_from_the_cache(device: Arc<Device>) {
    let stats = Both::cached(&device, 5000).same_order(
        "select n, count(*), min(last) from (
             select name, count(*) n, max(word) last from big group by name having sum(price) > 0
             union all select word, many, name from small)
         group by n order by n",
    );
    assert_eq!(stats.pages_read, 0);
}
