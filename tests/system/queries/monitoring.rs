//! The coordinator's list of queries: their states, their cancelling, and the reports of what they read.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::TryStreamExt;
use pagescan_coordinator::{Query, QueryReport, QueryState, ScanReport, Settings};
use pagescan_error::ErrorKind;
use pagescan_kernels::{Device, on_each_device};
use pagescan_protocol::reads::{Marks, Strip};
use pagescan_tests::files::pages_of;

use crate::rig::{Client, RUNTIME, Rig, assert_mentions};

on_each_device!(a_scans_report_shows_the_pages_that_were_read);

const ENDLESS: &str = "select value from generate_series(1, 1000000000000)";

/// Two files of two row groups, each of ten pages. `mixed` has each id once, in an order that no bound can prune.
fn table() -> Rig {
    let (rig, column) = (Rig::new(), |value: fn(i64) -> i64| Int64Array::from_iter_values((0..4000).map(value)));
    let columns = [("id", column(|id| id)), ("mixed", column(|id| id % 100 * 40 + id / 100)), ("x", column(|id| -id))];
    let batch = RecordBatch::try_from_iter(columns.map(|(name, array)| (name, Arc::new(array) as ArrayRef))).unwrap();
    for file in 0..2 {
        let properties = pages_of(100).set_dictionary_enabled(false).set_max_row_group_row_count(Some(1000));
        rig.write(&format!("t/{file}"), &batch.slice(2000 * file, 2000), properties);
    }
    rig
}

fn list(client: &Client) -> Vec<QueryReport> {
    RUNTIME.block_on(client.0.queries().list())
}

fn scans(client: &Client) -> Vec<ScanReport> {
    client.0.queries().scans(list(client)[0].id).unwrap()
}

fn state(client: &Client, query: &Query) -> QueryState {
    RUNTIME.block_on(client.0.queries().report(query.id())).unwrap().state
}

#[test]
fn queries_are_listed_however_they_end() {
    let (rig, _runtime) = (table(), RUNTIME.enter());
    let client = rig.client(None);
    let (_, stats) = client.query("select x from t where id < 150");
    client.error("selec 1");
    client.error("select 1 / x from t");
    drop(RUNTIME.block_on(client.0.plan("select 2")).unwrap());
    drop(RUNTIME.block_on(client.0.plan("create view v as select 1")).unwrap());
    let [view, unfetched, divided, misspelt, good] = list(&client).try_into().unwrap();

    assert_eq!((good.state, good.rows, good.progress, &good.stats), (QueryState::Finished, 150, 1.0, &stats));
    assert_eq!((misspelt.state, misspelt.sql.as_str()), (QueryState::Failed, "selec 1"));
    assert_mentions(divided.error.unwrap(), &["Divide by zero"]);
    assert_mentions(unfetched.error.unwrap(), &["never fetched"]);
    assert_eq!((unfetched.state, view.state), (QueryState::Cancelled, QueryState::Finished));
    assert_mentions(client.0.queries().cancel(good.id).unwrap_err(), &["has ended already (finished)"]);

    (0..250).for_each(|_| drop(client.error(&"é".repeat(10_000))));
    let all = list(&client);
    assert!(all.len() == 200 && all.iter().all(|query| query.sql.len() < 9000));
    assert_eq!(client.0.queries().cancel(good.id).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_cancelled_query_ends_in_an_error_whatever_it_was_waiting_for() {
    let (rig, _runtime) = (table(), RUNTIME.enter());
    let client = Client::with(vec![rig.worker(None, None)], Settings { max_queries: 1, ..Settings::default() });
    let [running, queued, unfetched, dropped] =
        [ENDLESS, "select 1", "select 2", "select 3"].map(|sql| RUNTIME.block_on(client.0.plan(sql)).unwrap());
    let mut first = running.run();
    RUNTIME.block_on(first.try_next()).unwrap();
    let second = queued.run();
    let states = [&running, &queued, &unfetched].map(|query| state(&client, query));
    assert_eq!(states, [QueryState::Running, QueryState::Queued, QueryState::Planned]);

    // Nobody reads the first, and that shows while it lasts.
    while RUNTIME.block_on(client.0.queries().report(running.id())).unwrap().client_seconds < 0.2 {
        std::thread::yield_now();
    }

    drop(dropped.run());
    while state(&client, &dropped) != QueryState::Cancelled {
        std::thread::yield_now();
    }
    assert!(unfetched.cancel());
    for (query, stream) in [(&queued, second), (&running, first), (&unfetched, unfetched.run())] {
        query.cancel();
        let error = RUNTIME.block_on(stream.try_for_each(|_| async { Ok(()) })).unwrap_err();
        assert_eq!(error.to_string(), format!("query {} was cancelled", query.id()));
        assert_eq!((state(&client, query), query.cancel()), (QueryState::Cancelled, false));
    }
    assert_eq!(client.query("select count(*) from t").0, [["4000"]]);
}

/// For each row group that was reached and each column, the pages that pruning left and those that were read.
fn details(scan: &ScanReport) -> Vec<(u64, &str, Vec<u64>, Vec<u64>)> {
    let ids = |strip: &Strip, marks: Marks| Vec::from_iter((0..strip.pages).filter(|&page| marks.has(page)));
    let mut all = Vec::new();
    for (&ordinal, detail) in &scan.progress.details {
        for (leaf, strip) in &detail.strips {
            let name = scan.columns.field(leaf.column).name().as_str();
            all.push((ordinal, name, ids(strip, strip.wanted), ids(strip, strip.read)));
        }
    }
    all.sort();
    all
}

fn a_scans_report_shows_the_pages_that_were_read(device: Arc<Device>) {
    let rig = table();
    for client in [rig.client(None), rig.client(Some(&device))] {
        // Row 2750 is on page 7 of the table's third row group.
        let (rows, _) = client.query("select x from t where id between 2500 and 2899 and mixed = 2027");
        let [scan] = scans(&client).try_into().unwrap();
        let left = vec![5, 6, 7, 8];
        assert_eq!((rows.concat(), &scan.planned), (vec!["-2750".to_owned()], &vec![0, 0, 1, 0]));
        let expected = [("id", &left), ("mixed", &left), ("x", &vec![7])];
        assert_eq!(details(&scan), expected.map(|(name, read)| (2, name, left.clone(), read.clone())));
        let detail = &scan.progress.details[&2];
        assert_eq!((&*detail.file, detail.row_group.0), ("t/1", 0));
    }
}

#[test]
fn stages_report_what_their_scans_read() {
    let rig = table();
    let client = Client::over((0..3).map(|_| rig.served(None, |worker| worker)).collect());
    let (rows, stats) = client.query("select count(*), sum(b.x) from t a join t b on a.id = b.mixed where a.id < 150");
    assert_eq!(rows[0][0], "150");
    let report = list(&client).remove(0);
    assert_eq!((report.stats.pages_read, report.stats.bytes_read), (stats.pages_read, stats.bytes_read));
    let read = |scan: &ScanReport| scan.progress.pages.values().map(|counts| counts.read).sum::<u64>();
    let mut pages = Vec::from_iter(scans(&client).iter().map(read));
    pages.sort_unstable();
    assert_eq!((pages.iter().sum::<u64>(), pages[0]), (stats.pages_read, 2));
}
