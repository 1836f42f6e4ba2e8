//! Tables that outgrow their first guess, or the GPU's memory.

use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch, StringArray};
use pagescan_kernels::{Device, on_each_device};
use pagescan_tests::files::pages_of;

use super::{Both, table};
use crate::rig::{Rig, assert_mentions};

on_each_device!(
    many_groups_on_close_keys_get_a_row_each,
    groups_that_do_not_fit_are_made_in_parts,
    float_totals_that_are_made_in_parts_are_not_divided_again,
    a_build_side_that_does_not_fit_is_made_in_parts,
    a_result_that_does_not_fit_is_declined,
    a_long_text_that_a_join_repeats_leaves_bit_by_bit,
);

/// The operators get 4 MiB.
fn cramped(device: &Arc<Device>, rows: usize) -> Both {
    let mut rig = Rig::new();
    rig.memory.device_bytes = 2 << 20;
    Both::over(rig, device, &[("big", table(1, rows)), ("small", table(2, rows / 10))])
}

fn many_groups_on_close_keys_get_a_row_each(device: Arc<Device>) {
    let both = cramped(&device, 20_000);
    // The keys of the second table lie outside the range of the first.
    for other in ["id", "nullif(id, 7)", "id - 5"] {
        both.same_rows(&format!(
            "select id, sum(price), max(word) from (select id, price, word from big
             union all select {other}, price, word from small) group by id having sum(price) > 200"
        ));
    }
}

fn groups_that_do_not_fit_are_made_in_parts(device: Arc<Device>) {
    let both = cramped(&device, 80_000);
    let sql = |order| format!("select name, far, count(*) n, max(word) from big group by 1, 2 {order}");
    for order in ["having count(*) > 2 order by 1, 2", "order by n desc, 1, 2 limit 5"] {
        assert!(both.same_order(&sql(order)).row_groups_read > 4, "{order}");
    }
}

fn float_totals_that_are_made_in_parts_are_not_divided_again(device: Arc<Device>) {
    let both = cramped(&device, 80_000);
    let sql = |value| {
        format!(
            "select count(*), max(n) from (select s, far + 1, count(name) n
             from (select name, far, sum({value}) s from big group by 1, 2) group by 1, 2, name)"
        )
    };
    both.same_rows(&sql("many"));
    assert_mentions(format!("{:?}", both.compare(&sql("x"), |_| {}, 0.0).fragment_reasons), &["its tables need more"]);
}

fn a_build_side_that_does_not_fit_is_made_in_parts(device: Arc<Device>) {
    let stats = cramped(&device, 80_000).same_rows(
        "select a.word, count(*), count(b.id), max(b.name)
         from (select * from big union all select * from big) a left join big b on a.id = b.id + b.few group by 1",
    );
    assert!(stats.row_groups_read > 12, "{stats:?}");
}

fn a_result_that_does_not_fit_is_declined(device: Arc<Device>) {
    let both = cramped(&device, 4000);
    for small in ["small", "(select few, id from small where md5(name) > '1')"] {
        let sql = format!("select a.name, b.id from big a join {small} b using (few)");
        assert_mentions(format!("{:?}", both.compare(&sql, |rows| rows.sort(), 0.0).fragment_reasons), &["GPU memory"]);
    }
}

fn a_long_text_that_a_join_repeats_leaves_bit_by_bit(device: Arc<Device>) {
    let both = cramped(&device, 2000);
    let long = [
        ("few", Arc::new(Int32Array::from(vec![1])) as _),
        ("text", Arc::new(StringArray::from(vec!["x".repeat(30_000)])) as _),
    ];
    both.rig.write("long", &RecordBatch::try_from_iter(long).unwrap(), pages_of(1));
    let sql = "select a.id, text from big a join long using (few)";
    both.same_rows(sql);
    assert!(both.gpu.try_batches(sql).unwrap().0.iter().all(|batch| batch.num_rows() * 30_000 <= 1 << 20));
}
