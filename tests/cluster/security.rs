//! TLS, tokens, and the data folder's bounds.

use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::{HandshakeRequest, Ticket};
use pagescan_cluster::dial::Dialer;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Code, Request, Status};

use crate::client::{Client, JOINED_SUM, RUNTIME, SUM};
use crate::rig::{CREATE, Rig, assert_mentions};

/// Writes an authority as `NAME-ca`, and a certificate of its for loopback as `NAME` and `NAME-key`.
fn certify(rig: &Rig, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for (suffix, pem) in [("-ca", authority.pem()), ("", leaf.pem()), ("-key", key.serialize_pem())] {
        std::fs::write(rig.path(format!("{name}{suffix}")), pem).unwrap();
    }
}

fn pages(client: &Client, file: &str) -> Result<Vec<i64>, Status> {
    let ticket = json!({"file": file, "column": "id", "row_group": 0, "page_ids": [0]});
    Ok(client.fetch(Ticket::new(ticket.to_string()))?.finish()?.0)
}

#[test]
fn nodes_and_etcd_speak_mutual_tls() {
    let mut rig = Rig::without_etcd(100);
    ["ours", "theirs"].iter().for_each(|name| certify(&rig, name));
    rig.secure_etcd(
        "--cert-file ours --key-file ours-key --trusted-ca-file ours-ca --client-cert-auth",
        "--etcd-cert ours --etcd-key ours-key --etcd-ca ours-ca",
    );
    rig.start_etcd();
    assert_mentions(rig.run("nodes --etcd-ca ours-ca").unwrap_err(), &["etcd at https://"]);
    let tls = "--tls-cert ours --tls-key ours-key --tls-ca ours-ca --tls-client-ca ours-ca";
    let (workers, coordinator) =
        ([0, 1, 2].map(|disk| rig.worker(disk, tls)), rig.start(&format!("coordinator {tls}")));

    let pem = |name: &str| std::fs::read(rig.path(name)).unwrap();
    let dialer = |trusted: &str, shown: Option<&str>| {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem(&format!("{trusted}-ca"))));
        let shown = shown.map(|name| Identity::from_pem(pem(name), pem(&format!("{name}-key"))));
        Dialer::new(Some(shown.into_iter().fold(tls, ClientTlsConfig::identity)), None).unwrap()
    };
    Client::new(&coordinator.url, &dialer("ours", Some("ours"))).run(CREATE).unwrap();
    assert_eq!(Client::new(&coordinator.url, &dialer("ours", Some("ours"))).run(JOINED_SUM).unwrap(), rig.sum());
    for url in [&coordinator.url, &workers[0].url] {
        assert_eq!(pages(&Client::new(url, &dialer("ours", Some("ours"))), "t/0.parquet").unwrap().len(), 100);
        for refused in [dialer("ours", None), dialer("ours", Some("theirs")), dialer("theirs", Some("ours"))] {
            pages(&Client::new(url, &refused), "t/0.parquet").unwrap_err();
        }
        pages(&Client::new(&url.replace("+tls", ""), &Dialer::default()), "t/0.parquet").unwrap_err();
    }

    // A node with TLS calls none without it.
    let _plain = rig.start("worker --data-dir disk0 --node-id plain");
    let client = Client::new(&coordinator.url, &dialer("ours", Some("ours")));
    assert_mentions(client.error("select sum(id) from 't/*'"), &["plain", "has no TLS"]);
    // The others have copies of all that it holds for the table.
    assert_eq!(client.run(SUM).unwrap(), rig.sum());
}

#[test]
fn every_port_wants_a_token() {
    let rig = Rig::new(100);
    std::fs::write(rig.path("tokens"), "for-nodes\n\nfor:analysts\n").unwrap();
    let flags = "--token-file tokens";
    let (workers, coordinator) =
        ([0, 1, 2].map(|disk| rig.worker(disk, flags)), rig.start(&format!("coordinator {flags}")));
    let alone = rig.start(&format!("serve --data-dir disk0 --workers 2 {flags}"));
    let inner = alone.log().lines().find_map(|line| Some(line.strip_prefix("worker on ")?.to_owned())).unwrap();
    let with = |url: &str, token: Option<&str>| Client::new(url, &Dialer::new(None, token).unwrap());
    with(&coordinator.url, Some("for:analysts")).run(CREATE).unwrap();
    assert_eq!(with(&coordinator.url, Some("for:analysts")).run(JOINED_SUM).unwrap(), rig.sum());
    with(&alone.url, Some("for-nodes")).run(CREATE).unwrap();
    with(&alone.url, Some("for-nodes")).run(JOINED_SUM).unwrap();

    assert_eq!(pages(&with(&inner, Some("for-nodes")), "t/0.parquet").unwrap_err().code(), Code::Unauthenticated);

    let _runtime = RUNTIME.enter();
    for url in [&coordinator.url, &workers[0].url, &alone.url] {
        for token in [None, Some("for"), Some("")] {
            assert_eq!(pages(&with(url, token), "t/0.parquet").unwrap_err().code(), Code::Unauthenticated);
        }
        let channel = tonic::transport::Channel::from_shared(url.replace("grpc", "http")).unwrap().connect_lazy();
        let mut stock = FlightSqlServiceClient::new(channel);
        RUNTIME.block_on(stock.handshake("for-nodes", "wrong")).unwrap_err();
        RUNTIME.block_on(stock.handshake("anyone", "for:analysts")).unwrap();
        assert_eq!(pages(&with(url, stock.token().map(String::as_str)), "t/0.parquet").unwrap().len(), 100);
    }

    // The engine's own service stands behind the same gate.
    let mut engine = Grpc::new(Dialer::default().link(&workers[0].url).unwrap());
    let refusal = RUNTIME.block_on(async {
        engine.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::<HandshakeRequest, HandshakeRequest>::default();
        let path = PathAndQuery::from_static("/worker.WorkerService/GetWorkerInfo");
        engine.unary(Request::new(HandshakeRequest::default()), path, codec).await
    });
    assert_eq!(refusal.unwrap_err().code(), Code::Unauthenticated);
}

#[test]
fn listening_beyond_loopback_needs_credentials_or_a_flag() {
    let rig = Rig::without_etcd(1);
    for role in ["serve", "coordinator", "worker"] {
        assert_mentions(rig.run(&format!("{role} --listen 0.0.0.0:0")).unwrap_err(), &["--allow-anonymous"]);
    }
    assert_mentions(rig.run("serve --http 0.0.0.0:0").unwrap_err(), &["--allow-anonymous"]);
    // With the flag it goes on to its next step, which fails before the port opens.
    let next = rig.run("serve --listen 0.0.0.0:0 --allow-anonymous --data-dir nowhere");
    assert_mentions(next.unwrap_err(), &["nowhere"]);
    std::fs::write(rig.path("empty"), "\n").unwrap();
    assert_mentions(rig.run("serve --token-file empty").unwrap_err(), &["holds no token"]);
}

#[test]
fn nothing_outside_the_data_folder_is_read_and_nothing_is_written() {
    let rig = Rig::new(100);
    rig.write(0, "secret/s.parquet");
    std::os::unix::fs::symlink("../secret", rig.path("disk0/link")).unwrap();
    let ((workers, coordinator), outside) = (rig.all(""), rig.path("secret/s.parquet").display().to_string());
    for path in ["../secret/s.parquet", "link/s.parquet", &outside] {
        let create = CREATE.replace("table t", "table s").replace("t/", path);
        for sql in [format!("select * from '{path}'"), format!("select * from t join '{path}' using (id)"), create] {
            assert_mentions(coordinator.client().error(&sql), &["outside the data folder"]);
        }
        for node in [&coordinator, &workers[0]] {
            assert_mentions(pages(&node.client(), path).unwrap_err().message(), &["outside the data folder"]);
        }
    }
    let copy = format!("copy t to '{}' stored as csv", rig.path("out").display());
    for sql in [&copy, &format!("explain analyze {copy}"), "insert into t select * from t"] {
        coordinator.client().error(sql);
    }
    assert!(!rig.path("out").exists() && std::fs::read_dir(rig.path("disk1/t")).unwrap().count() == 6);
}
