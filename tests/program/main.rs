//! The program as its users run it.

mod output;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use arrow::ipc::reader::StreamReader;
use arrow_flight::{Action, FlightClient, Ticket};
use futures::TryStreamExt;
use pagescan_tests::files::{pages_of, write};
use pagescan_tests::tables;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::Channel;

/// Holds `t/a.parquet` and `t/b.parquet`, each of three pages of a thousand rows.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let (folder, batch) = (tempfile::tempdir().unwrap(), tables::nested(6000));
        write(&folder.path().join("t/a.parquet"), &batch.slice(0, 3000), pages_of(1000));
        write(&folder.path().join("t/b.parquet"), &batch.slice(3000, 3000), pages_of(1000));
        Self(folder)
    }

    /// `flags` are split at spaces, and `sql` is one argument.
    fn command(&self, flags: &str, sql: Option<&str>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pagescan"));
        command.current_dir(self.0.path()).env_clear().env("PAGESCAN_DEVICE", "cpu").args(flags.split(' ')).args(sql);
        command
    }

    fn bytes(&self, flags: &str, sql: Option<&str>) -> Vec<u8> {
        let done = self.command(flags, sql).output().unwrap();
        assert!(done.status.success(), "{flags}: {}: {}", done.status, String::from_utf8_lossy(&done.stderr));
        done.stdout
    }

    fn text(&self, flags: &str, sql: Option<&str>) -> String {
        String::from_utf8(self.bytes(flags, sql)).unwrap()
    }

    fn fails(&self, flags: &str, sql: Option<&str>, mentions: &[&str]) {
        let done =
            self.command(flags, sql).env("RUST_BACKTRACE", "1").env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        let message = String::from_utf8_lossy(&done.stderr);
        let is_refusal = done.status.code().is_some_and(|code| code != 0) && !message.contains("backtrace");
        assert!(is_refusal, "{flags}: {}: {message}", done.status);
        assert!(mentions.iter().all(|part| message.contains(part)), "{message:?} should mention {mentions:?}");
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.0.path().join(name)).unwrap()).unwrap()
    }

    fn serve(&self, flags: &str) -> Server {
        let mut process =
            self.command(&format!("serve --listen 127.0.0.1:0 {flags}"), None).stderr(Stdio::piped()).spawn().unwrap();
        let mut urls = Vec::new();
        for line in BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap) {
            urls.extend(line.split_once(" on ").map(|(_, url)| url.to_owned()));
            if line.starts_with("serving") {
                break;
            }
        }
        Server { process, url: urls.pop().unwrap(), workers: urls }
    }
}

struct Server {
    process: Child,
    url: String,
    workers: Vec<String>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn channel(url: &str) -> Channel {
    Channel::from_shared(url.replace("grpc", "http")).unwrap().connect_lazy()
}

fn from_ipc(bytes: &[u8]) -> RecordBatch {
    let reader = StreamReader::try_new(bytes, None).unwrap();
    concat_batches(&reader.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap()
}

#[test]
fn a_timeline_shows_the_steps_of_a_query() {
    let folder = Folder::new();
    folder.text("query --timeline trace.json", Some("select sum(id) from t"));
    let trace = folder.json("trace.json");
    let events = trace["traceEvents"].as_array().unwrap();
    let start =
        |name| events.iter().find(|event| event["name"] == name).and_then(|event| event["ts"].as_f64()).unwrap();
    assert!(["statement", "plan", "locate pages", "task"].map(start).is_sorted());
}

#[test]
fn results_come_in_every_format() {
    let folder = Folder::new();
    let sql = Some("select id, list, 'a,\"b\"' as text, 'NaN'::double as f from 't/' where id in (3, 11)");
    assert_eq!(
        folder.text("query --format csv", sql),
        "id,list,text,f\n3,\"[3, 4, NULL]\",\"a,\"\"b\"\"\",NaN\n11,,\"a,\"\"b\"\"\",NaN\n"
    );
    let rows = json!([{"id": 3, "list": [3, 4, null], "text": "a,\"b\"", "f": "NaN"}, {"id": 11, "list": null, "text": "a,\"b\"", "f": "NaN"}]);
    assert_eq!(serde_json::from_str::<Value>(&folder.text("query --format json", sql)).unwrap(), rows);
    assert!(folder.text("query", sql).contains("│    11 │ NULL "));

    let none = Some("select id from t where id < 0");
    assert_eq!(["csv", "json"].map(|format| folder.text(&format!("query --format {format}"), none)), ["id\n", "[]\n"]);
    assert!(folder.text("query", none).contains("│    id │"));

    assert_eq!(folder.text("query --output copy.parquet", Some("select * from t")), "");
    let script = "create external table c stored as parquet location 'copy.parquet'; select * from c;";
    assert_eq!(from_ipc(&folder.bytes("query --format arrow", Some(script))), tables::nested(6000));
}

#[test]
fn read_pages_and_inspect_agree() {
    let folder = Folder::new();
    let pages =
        from_ipc(&folder.bytes(
            "read-pages t/b.parquet --column id --row-group 0 --pages 2,0-0,2 --format arrow --stats s.json",
            None,
        ));
    assert_eq!(
        pages["id"].as_primitive::<Int64Type>().values().to_vec(),
        Vec::from_iter((3000..4000).chain(5000..6000))
    );

    let report: Value = serde_json::from_str(&folder.text("inspect t/b.parquet --format json", None)).unwrap();
    let chunk = &report["row_groups"][0]["columns"][0];
    let last = &chunk["pages"][2];
    assert_eq!(json!([last["id"], last["first_row"], last["min"], last["max"]]), json!([2, 2000, "5000", "5999"]));
    let stored: u64 = [&chunk["dictionary"], &chunk["pages"][0], last]
        .iter()
        .map(|page| page["bytes"]["length"].as_u64().unwrap())
        .sum();
    let stats = folder.json("s.json");
    let data_bytes = stats["bytes_read"].as_u64().unwrap() - stats["metadata_bytes_read"].as_u64().unwrap();
    assert!((stored..stored + 4096).contains(&data_bytes), "{stats}");
    assert_eq!(stats["cpu_reasons"], json!({"device is cpu": 2}));
    assert!(folder.text("inspect t/b.parquet --column point.y", None).contains("dictionary of 2571 entries"));
}

#[test]
fn bad_input_is_named_and_leaves_no_output() {
    let folder = Folder::new();
    let pages = "read-pages t/a.parquet --column id --row-group 0 --pages";
    folder.fails(&format!("{pages} 1-4000000000"), None, &["t/a.parquet", "no page 3", "0 to 2"]);
    folder.fails(&format!("{pages} 2-1"), None, &["0,7-8"]);
    folder.fails(&format!("{pages} 0 --device gpu"), None, &["no usable GPU", "doctor"]);
    folder.fails(&format!("{pages} 0 --max-read 10"), None, &["max-read", "4 KiB"]);
    folder.fails("inspect t", None, &["t: ", "folder"]);
    folder.fails("query", Some("select * from 'nope.parquet'"), &["nope.parquet", "no such file"]);
    folder.fails("query", Some("selec 1"), &["selec"]);
    folder.fails(
        "query --format json",
        Some("select [arrow_cast(2147483647::int, 'Time32(Second)')] as late"),
        &["column late", "no text form"],
    );
    folder.fails("query", Some("select * from t.parquet"), &["single quotes"]);
    folder.fails("serve --data-dir nowhere", None, &["nowhere"]);
    folder.fails("doctor --device gpu", None, &["no GPU is usable"]);
    let findings = folder.command("doctor", None).env("CUDA_VISIBLE_DEVICES", "").output().unwrap().stdout;
    let findings = String::from_utf8(findings).unwrap();
    assert!(findings.contains("Direct I/O") && !findings.contains("pip install"), "{findings}");

    std::fs::write(folder.0.path().join("out.csv"), "earlier").unwrap();
    folder.fails("query --output out.csv", Some("select 1 / (id - 5000) from t"), &["Divide by zero"]);
    assert_eq!(std::fs::read_to_string(folder.0.path().join("out.csv")).unwrap(), "earlier");
    assert_eq!(std::fs::read_dir(folder.0.path()).unwrap().count(), 2);
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let folder = Folder::new();
    let endless = Some("select * from generate_series(1, 1000000000000)");
    for (flags, sql) in [("query --format csv", endless), ("query", endless), ("completions zsh", None)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let done = folder.command(flags, sql).stdout(writer).output().unwrap();
        assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()), "{flags}");
    }
}

#[test]
fn the_end_of_the_program_does_not_race_with_its_threads() {
    let folder = Folder::new();
    let (source, library) = (folder.0.path().join("ending.cpp"), folder.0.path().join("ending.so"));
    std::fs::write(&source, include_str!("ending.cpp")).unwrap();
    assert!(Command::new("c++").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success());
    for (flags, sql, status) in [
        ("query", Some("select sum(id) from t"), 0),
        ("query", Some("select nothing from t"), 1),
        ("index t", None, 0),
        ("completions zsh", None, 0),
    ] {
        let done = folder.command(flags, sql).env("LD_PRELOAD", "./ending.so").output().unwrap();
        assert!(done.stderr.starts_with(b"watching threads\n"), "{}", String::from_utf8_lossy(&done.stderr));
        assert_eq!(done.status.code(), Some(status), "{flags} {sql:?}");
    }

    let mut endless = folder.command("query --format csv", Some("select * from generate_series(1, 1000000000000)"));
    let mut process = endless.env("LD_PRELOAD", "./ending.so").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
    assert_eq!(process.wait_with_output().unwrap().status.code(), Some(128 + libc::SIGTERM));
}

#[test]
fn a_closing_line_goes_to_standard_error() {
    let folder = Folder::new();
    let said =
        |flags| String::from_utf8(folder.command(flags, Some("select id from t")).output().unwrap().stderr).unwrap();
    let line = said("query --stats s.json");
    let read = format!("s, {:.1} kB read\n", folder.json("s.json")["bytes_read"].as_f64().unwrap() / 1000.0);
    assert!(line.starts_with("6,000 rows in ") && line.ends_with(&read), "{line}");
    assert_eq!(said("query --quiet"), "");
    assert_eq!(folder.text("query", Some("select id from t")).lines().count(), 6005);
    assert!(folder.text("query", Some("explain select id from t")).contains("\nphysical_plan\n  "));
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

#[test]
fn index_takes_paths_and_columns_as_they_are_spelt() {
    let (folder, name) = (Folder::new(), "It's \"\"odd\\\"); --");
    let keys = arrow::array::Int64Array::from_iter_values((0..3000).map(|row| row * 7 % 3000));
    let batch = RecordBatch::try_from_iter([(name, std::sync::Arc::new(keys) as _)]).unwrap();
    write(&folder.0.path().join(name).join("a.parquet"), &batch, pages_of(1000));
    let index = || {
        let done = folder.command("index --format csv --index-dir .indexes --lookup", Some(name)).arg(name).output();
        String::from_utf8(done.unwrap().stdout).unwrap()
    };
    assert!(index().contains(",written,") && index().contains(",current,"));
    let report = folder.text("inspect --format json --index-dir .indexes", Some(&format!("{name}/a.parquet")));
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["fit"]["lookups"], json!([name]));
    folder.fails("index t --lookup key", None, &["no column key", "id, list"]);
}
