//! `pagescan serve` answers SQL and page tickets over Flight.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow_flight::{Action, FlightClient, Ticket};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tonic::transport::Channel;

use crate::rig::Folder;

fn channel(url: &str) -> Channel {
    Channel::from_shared(url.replace("grpc", "http")).unwrap().connect_lazy()
}

#[test]
fn a_server_with_three_workers_answers_sql() {
    let folder = Folder::new();
    std::fs::write(
        folder.0.path().join("serve.toml"),
        "workers = 3\nassume-no-nan = true\nmax-read = \"64KiB\"\nlisten = \"overridden\"",
    )
    .unwrap();
    let server = folder.serve("--config serve.toml");
    let query = format!("query --connect {} --format csv --stats s.json", server.url);
    assert_eq!(
        (server.workers.len(), folder.text(&query, Some("create external table e stored as parquet location 't/'"))),
        (3, String::new())
    );
    assert_eq!(folder.text(&query, Some("select sum(id) s from e where id between 2999 and 3000")), "s\n5999\n");
    assert_eq!(
        ["units_sent", "pages_read", "row_groups_total"].map(|name| folder.json("s.json")[name].clone()),
        [2, 2, 2]
    );
    folder.fails(&query, Some("select * from '../t'"), &["outside the data folder"]);
    assert_eq!(folder.text(&query, Some("select count(*) n from e a join e b on a.id = b.id * 2")), "n\n3000\n");
    assert_eq!(folder.json("s.json")["pages_read"], 12);

    std::fs::write(folder.0.path().join("serve.toml"), "worker = 3").unwrap();
    folder.fails("serve --config serve.toml", None, &["no setting worker", "workers"]);
}

#[tokio::test]
async fn a_json_ticket_reads_pages_from_a_worker_or_the_server() {
    let folder = Folder::new();
    let server = folder.serve("--workers 2");
    for url in [&server.url, &server.workers[1]] {
        let mut client = FlightClient::new(channel(url));
        let ticket = |column: &str| {
            Ticket::new(json!({"file": "t/a.parquet", "column": column, "row_group": 0, "page_ids": [2]}).to_string())
        };
        let batches: Vec<RecordBatch> = client.do_get(ticket("id")).await.unwrap().try_collect().await.unwrap();
        assert_eq!(batches[0]["id"].as_primitive::<Int64Type>().values().to_vec(), Vec::from_iter(2000..3000));
        let action = Action::new("page-map", json!({"file": "t/a.parquet", "column": "id"}).to_string());
        let map: Value =
            serde_json::from_slice(&client.do_action(action).await.unwrap().try_next().await.unwrap().unwrap())
                .unwrap();
        let inspected: Value =
            serde_json::from_str(&folder.text("inspect t/a.parquet --column id --format json", None)).unwrap();
        assert_eq!((&map, &map["row_groups"][0]["columns"][0]["dictionary"]["complete"]), (&inspected, &json!(true)));
        for (ticket, mention) in [(ticket("di"), "no column di"), (Ticket::new("a.parquet"), "page_ids")] {
            let refusal = client.do_get(ticket).await.unwrap_err().to_string();
            assert!(refusal.contains(mention), "{refusal}");
        }
    }
}

/// The stock client refuses any message over 4 MB.
#[tokio::test]
async fn wide_rows_come_in_small_messages() {
    let folder = Folder::new();
    let server = folder.serve("--workers 1");
    let mut client = arrow_flight::sql::client::FlightSqlServiceClient::new(channel(&server.url));
    let sql = "select repeat(point.y, 100), [repeat('x', 2000 + id % 2)] from 't'";
    let ticket = client.execute(sql.to_owned(), None).await.unwrap().endpoint.remove(0).ticket.unwrap();
    let batches: Vec<RecordBatch> = client.do_get(ticket).await.unwrap().try_collect().await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 6000);
}
