//! `--access` in a cluster, whose views are kept as text, and with users who are known by their certificates.

use pagescan_cluster::dial::Dialer;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::client::{Client, JOINED_SUM};
use crate::rig::{CREATE, Rig, assert_mentions};

#[test]
fn a_stored_view_is_for_those_who_may_read_all_that_it_names() {
    let rig = Rig::new(100);
    std::fs::write(rig.path("tokens"), "nodes").unwrap();
    let users = "users.all = { token = 'all', read = ['t/'] }\nusers.one = { token = 'one', read = ['t/0.parquet'] }";
    std::fs::write(rig.path("users"), users).unwrap();
    assert_mentions(rig.run("coordinator --access users").unwrap_err(), &["needs --token-file"]);
    assert_mentions(rig.run("worker --data-dir disk0 --access users").unwrap_err(), &["is for coordinators"]);
    let workers = [0, 1, 2].map(|disk| rig.worker(disk, "--token-file tokens"));
    let coordinator = rig.start("coordinator --token-file tokens --access users");
    let with = |url: &str, token: &str| Client::new(url, &Dialer::new(None, Some(token)).unwrap());
    let [admin, all, one] = ["nodes", "all", "one"].map(|token| with(&coordinator.url, token));
    admin.run(CREATE).unwrap();
    for view in [
        "first as select id from 't/0.parquet'",
        "closed_table as select id from first where id in (select id from t)",
        "closed_path as select id from 't/1.parquet'",
        "closed_above as select * from closed_table",
        "names as select count(*) from information_schema.views where table_schema = 'public'",
    ] {
        admin.run(&format!("create view {view}")).unwrap();
    }

    assert_eq!(all.run(JOINED_SUM).unwrap(), rig.sum());
    assert_eq!(all.run("select count(*) from closed_above").unwrap(), [100]);
    assert_eq!(one.run("select count(*) from first").unwrap(), [100]);
    for name in ["closed_table", "closed_path", "closed_above"] {
        for rest in ["", "version as of 1"] {
            let error = |name: &str| one.error(&format!("select * from {name} {rest}")).replace(name, "NAME");
            assert_eq!(error(name), error("absent"));
        }
    }
    assert!(!one.error("select * from t").contains("closed"));
    let listed = "select count(*) from information_schema.tables where table_schema = 'public'";
    for sql in [listed, "select * from names"] {
        assert_eq!([&one, &all].map(|user| user.run(sql).unwrap()), [[2], [6]], "{sql}");
    }
    assert_eq!(all.run("drop view first").unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(with(&workers[0].url, "all").run("select 1").unwrap_err().code(), Code::Unauthenticated);
}

#[test]
fn a_certificate_names_its_user() {
    let rig = Rig::without_etcd(100);
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let issue = |common: &str, alternative: &str| {
        let (key, mut wanted) = (KeyPair::generate().unwrap(), CertificateParams::new([alternative.into()]).unwrap());
        wanted.distinguished_name.push(DnType::OrganizationName, "ann");
        wanted.distinguished_name.push(DnType::CommonName, common);
        (wanted.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem())
    };
    let (own, key) = issue("server", "127.0.0.1");
    let users =
        "users.ann = { certificate-name = 'ann', read = ['t/'] }\nusers.bob = { certificate-name = 'bob.example' }";
    for (name, text) in [("ca", authority.pem()), ("own", own), ("key", key), ("users", users.to_owned())] {
        std::fs::write(rig.path(name), text).unwrap();
    }
    let server = rig.start("serve --data-dir disk0 --tls-cert own --tls-key key --tls-client-ca ca --access users");
    let outcome = |(common, alternative): (&str, &str)| {
        let (shown, key) = issue(common, alternative);
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()));
        let dialer = Dialer::new(Some(tls.identity(Identity::from_pem(shown, key))), None).unwrap();
        Client::new(&server.url, &dialer)
            .run("select max(id) from 't/'")
            .map_or_else(|error| error.code(), |_| Code::Ok)
    };
    assert_eq!(
        [("Ann", "laptop"), ("laptop", "bob.example"), ("carl", "laptop"), ("ann", "bob.example")].map(outcome),
        [Code::Ok, Code::PermissionDenied, Code::Unauthenticated, Code::Unauthenticated]
    );
}
