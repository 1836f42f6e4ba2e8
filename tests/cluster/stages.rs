//! What a plan in stages must do just as one node would.

use tonic::Code;

use crate::client::JOINED_SUM;
use crate::rig::{Rig, assert_mentions};

#[test]
fn deep_expressions_over_a_join_have_their_answers() {
    let rig = Rig::new(100);
    let (_workers, coordinator) = rig.all("--no-retries");
    let (client, sum) = (coordinator.client(), rig.sum()[0]);
    // Around the depth at which a plan can no longer be decoded, and far past it.
    for terms in [8, 20, 24, 32, 44, 48, 52, 120] {
        let long = Vec::from_iter((0..terms).map(|at| ["a.id", "b.id"][at % 2])).join(" + ");
        assert_eq!(
            client.run(&format!("select sum({long}) from t a join t b using (id)")).unwrap(),
            [sum * terms as i64]
        );
    }
    let nested = (0..40).fold("a.id - b.id + 1".to_owned(), |inner, _| format!("abs({inner})"));
    assert_eq!(client.run(&format!("select sum({nested}) from t a join t b using (id)")).unwrap(), [rig.rows]);
}

#[test]
fn a_long_error_in_a_stage_is_no_lost_worker() {
    let rig = Rig::new(100);
    let (_workers, coordinator) = rig.all("");
    let sql = "select sum(cast(repeat('x', 100000 + a.id - b.id) as bigint)) from t a join t b using (id)";
    let error = coordinator.client().run(sql).unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument, "{error}");
    assert_mentions(error.message(), &["xxxx"]);
}

#[test]
fn a_lost_stage_names_its_worker() {
    let rig = Rig::new(100);
    let (mut workers, coordinator) = rig.all("--no-retries");
    let ticket = coordinator.client().plan(JOINED_SUM).unwrap();
    workers[1].kill();
    let error = coordinator.client().fetch(ticket).and_then(|answer| answer.finish()).unwrap_err();
    assert_mentions(error.message(), &[&format!("lost the worker at {}, which ran a stage", workers[1].url)]);
    assert!(!error.message().contains(['{', '"']), "{error}");
}

#[test]
fn explain_shows_the_stages_that_would_run() {
    let rig = Rig::new(100);
    let (_workers, coordinator) = rig.all("");
    let explain = |sql: &str| rig.query(&coordinator, &format!("explain {sql}"));
    assert_mentions(explain(JOINED_SUM), &["logical_plan", "DistributedExec", "Stage 1", "HashJoinExec"]);
    for sql in [
        "select id, count(*) from (select id from t union all select id + 1 from t) a join t b using (id) group by 1",
        "select a.id from t a left join t b on a.id = b.id + 1 join t c on c.id = a.id order by 1 desc limit 3",
        "select rank() over (partition by a.id % 7 order by b.id) from t a full join t b using (id)",
    ] {
        assert_mentions(explain(sql), &["Stage 1"]);
    }
    let deep = format!("select sum({}) from t a join t b using (id)", ["a.id + b.id"; 40].join(" + "));
    for alone in [explain("select a.id from t a where id = 3"), explain(&deep)] {
        assert!(alone.contains("physical_plan") && !alone.contains("Stage"), "{alone}");
    }
}
