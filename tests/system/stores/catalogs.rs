//! Iceberg tables by name, from a mock of a REST catalog that wants OAuth's tokens. `tests/clients` has a real one.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use pagescan_worker::DeviceChoice;

use super::lake;
use super::mock::{MockStore, Request};
use crate::rig::{Client, Rig, assert_mentions};
use crate::tables::logs::iceberg::Kind::Data;
use crate::tables::logs::iceberg::commit;
use crate::tables::logs::{numbers, text};

const CREDENTIAL: &str = "credential = 'me:hush&hush'\nwarehouse = 'w 1'";
const TABLE: &str = "/api/v1/pre/namespaces/a%1Fb%2Fc/tables/Orders";
const NAME: &str = r#"ice.A."b/c"."Orders""#;

#[derive(Default)]
struct Catalog {
    /// The answer for the only table.
    table: String,
    /// The last of them is the valid one.
    tokens: usize,
    throttles: usize,
}

impl Catalog {
    fn answer(&mut self, Request { first, headers, body }: Request) -> (u16, String) {
        let is_known = headers.contains(&format!("authorization: Bearer hush-{}", self.tokens));
        let refusal =
            format!(r#"{{"error": {{"type": "NotAuthorizedException", "message": "{}"}}}}"#, headers.join(" "));
        match first.split(' ').nth(1).unwrap().trim_end_matches("?snapshots=refs") {
            _ if self.throttles > 0 => {
                self.throttles -= 1;
                (503, String::new())
            }
            "/api/v1/oauth/tokens" if String::from_utf8(body).unwrap().contains("secret=hush%26hush&client_id=me") => {
                self.tokens += 1;
                (200, format!(r#"{{"access_token": "hush-{}", "expires_in": 3600}}"#, self.tokens))
            }
            _ if !is_known => (401, refusal),
            "/api/v1/config?warehouse=w%201" => {
                (200, r#"{"defaults": {"prefix": "not"}, "overrides": {"prefix": "pre", "uri": "nowhere"}}"#.into())
            }
            TABLE => (200, self.table.clone()),
            _ => (404, String::new()),
        }
    }
}

struct Lake {
    rig: Rig,
    catalog: Arc<Mutex<Catalog>>,
    uri: String,
    _store: MockStore,
}

impl Lake {
    /// The table has two commits, and the catalog has accepted only the first.
    fn new() -> Self {
        let ((rig, _store), listener) = (lake(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (uri, catalog) =
            (format!("http://{}/api/", listener.local_addr().unwrap()), Arc::<Mutex<Catalog>>::default());
        let own = catalog.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let request = Request::read(&mut BufReader::new(stream.try_clone().unwrap())).unwrap();
                let (status, body) = own.lock().unwrap().answer(request);
                write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                )
                .unwrap();
            }
        });
        let (x, files) = (r#"{"id": 1, "name": "x", "type": "long"}"#, [(Data, "a", 1, None), (Data, "b", 2, None)]);
        for id in [1, 2] {
            numbers(&rig, &format!("t/{}", files[id - 1].1), &[("x", 1, &[id as i64])]);
            commit(&rig, id, x, &files[..id]);
        }
        let lake = Self { rig, catalog, uri, _store };
        lake.accept(1);
        lake
    }

    fn accept(&self, id: usize) {
        let metadata = std::fs::read_to_string(self.rig.path(format!("t/metadata/v{id}.metadata.json"))).unwrap();
        self.catalog.lock().unwrap().table = format!(r#"{{"metadata-location": "never new", "metadata": {metadata}}}"#);
    }

    fn client(&mut self, lines: &str) -> Client {
        std::fs::write(self.rig.path("catalogs"), format!("[ice]\nuri = '{}'\n{lines}", self.uri)).unwrap();
        self.rig.settings.catalog_file = Some(self.rig.path("catalogs"));
        self.rig.client(None)
    }
}

#[test]
fn the_catalog_says_which_commit_is_current() {
    let mut lake = Lake::new();
    let client = lake.client(CREDENTIAL);
    client.query("create external table o stored as parquet location 'iceberg://ice/a/b%2Fc/Orders'");
    client.query(&format!("create view v as select * from {NAME}"));
    let everywhere = || ["o", "v", NAME].map(|name| text(&client, &format!("select * from {name}")));
    assert_eq!(everywhere(), ["1"; 3]);
    lake.accept(2);
    assert_eq!(everywhere(), ["1, 2"; 3]);
    assert_eq!(text(&client, &format!(r#"select "Orders".x from {NAME} version as of 1"#)), "1");
    assert_eq!(text(&client, &format!("describe {NAME}")), "x Int64 YES");
    assert_eq!(client.query(&format!("select count(*) from {NAME}")).1.bytes_read, 0);
    assert_mentions(client.error("select * from ice.a.nothing"), &["no table nothing in the namespace a"]);
    assert_mentions(client.error("select * from other.a.t"), &["no catalog other", "has ice"]);
    assert_mentions(client.error(r#"select * from ice."..".t"#), &["CATALOG/NAMESPACE/TABLE"]);
}

#[test]
fn a_token_is_kept_until_it_is_withdrawn_and_throttling_is_survived() {
    let mut lake = Lake::new();
    let (client, sql) = (lake.client(CREDENTIAL), format!("select * from {NAME}"));
    assert_eq!([text(&client, &sql), text(&client, &sql)], ["1"; 2]);
    assert_eq!(lake.catalog.lock().unwrap().tokens, 1);
    lake.catalog.lock().unwrap().tokens = 5;
    lake.catalog.lock().unwrap().throttles = 2;
    assert_eq!(text(&client, &sql), "1");
    assert_eq!(text(&lake.client("token = 'hush-6'\nwarehouse = 'w 1'"), &sql), "1");
}

#[test]
fn no_error_shows_a_secret_and_a_catalog_leads_to_no_other_store() {
    let (mut lake, sql) = (Lake::new(), format!("select * from {NAME}"));
    for lines in ["token = 'hush'", "credential = 'me:hush'"] {
        let error = lake.client(lines).error(&sql);
        assert_mentions(&error, &[&lake.uri[..lake.uri.len() - 1], "401", "NotAuthorizedException", "--catalog-file"]);
        assert!(!error.contains("hush"), "{error}");
    }
    lake.rig.settings.stores = vec!["s3://lake/elsewhere/".into()];
    assert_mentions(lake.client(CREDENTIAL).error(&sql), &["--store"]);

    for (content, why) in [
        ("[a]\nuri = 'http://a'\ntoken = hush", "line 3"),
        ("[a]\nuri = 'http://a'\nhush = 'hush'", "line 3"),
        ("[a]\nuri = 'http://me:hush@a'", "no user"),
        ("[a]\nuri = 'http://a'\ntoken = 'hush'\ncredential = 'hush'", "only one"),
    ] {
        std::fs::write(lake.rig.path("catalogs"), content).unwrap();
        let error = lake.rig.worker_that_chooses(DeviceChoice::Cpu, None, None).unwrap_err().to_string();
        assert!(error.contains(why) && error.contains("--catalog-file") && !error.contains("hush"), "{error}");
    }
}
