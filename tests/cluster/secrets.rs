//! Token files, wrong tokens, etcd's users, and what goes wrong with certificates.

use std::fs::{Permissions, set_permissions, write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use pagescan_cluster::dial::Dialer;
use pagescan_cluster::registry::etcd_client::{GetOptions, Permission};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use tonic::Code;

use crate::client::{Client, JOINED_SUM, RUNTIME};
use crate::rig::{CREATE, Rig, assert_mentions, eventually};

#[test]
fn a_token_file_may_be_as_people_write_it() {
    let rig = Rig::without_etcd(1);
    write(rig.path("tokens"), "\u{feff}#clients\r\n\r\n  one\t# for Zoë\r\n # two\r\n#three\nfo#ur \rfive").unwrap();
    let server = rig.start("serve --token-file tokens");
    let run = |token| Client::new(&server.url, &Dialer::new(None, Some(token)).unwrap()).run("select 1");
    for token in ["one", "fo#ur", "five"] {
        assert_eq!(run(token).unwrap(), [1]);
    }
    for word in ["#clients", "clients", "#", "for", "two", "#three", "three", "fo", ""] {
        assert_eq!(run(word).unwrap_err().code(), Code::Unauthenticated, "{word}");
    }
    rig.run(&format!("workers --connect {} --token-file tokens", server.url)).unwrap();

    for (text, why) in [
        ("# only a comment\n", "holds no token"),
        ("hush\n;clients\n", "line 2"),
        ("[clients]\nhush\n", "line 1"),
        ("\nalice hush\n", "line 2"),
        ("h\0u\0s\0h\0", "UTF-8"),
    ] {
        write(rig.path("tokens"), text).unwrap();
        let refusal = rig.run("serve --token-file tokens").unwrap_err();
        assert!(refusal.contains(why) && !refusal.contains("hush"), "{refusal}");
    }
    write(rig.path("tokens"), "hush").unwrap();
    for (mode, warns) in [(0o644, true), (0o640, false)] {
        set_permissions(rig.path("tokens"), Permissions::from_mode(mode)).unwrap();
        assert_eq!(rig.start("serve --token-file tokens").log().contains("chmod o-rw tokens"), warns);
    }
    set_permissions(rig.path("tokens"), Permissions::from_mode(0o666)).unwrap();
    assert_mentions(rig.run("serve --token-file tokens").unwrap_err(), &["can change tokens", "chmod"]);
}

#[test]
fn a_worker_with_a_wrong_token_is_refused_and_leaves_no_trace() {
    let rig = Rig::new(100);
    for (name, text) in [("nodes", "right"), ("all", "right\nclient"), ("clients", "client"), ("next", "right\nnew")] {
        write(rig.path(name), text).unwrap();
    }
    let refused = |flags: &str, why: &str| {
        assert_mentions(
            rig.run(&format!("worker --data-dir disk2 --node-id odd {flags}")).unwrap_err(),
            &[why, "token"],
        );
        let keys = RUNTIME.block_on(rig.etcd_client().get("/", Some(GetOptions::new().with_prefix()))).unwrap();
        assert!(keys.kvs().iter().all(|pair| !pair.key_str().unwrap().contains("odd")));
    };
    let first = rig.worker(0, "--token-file nodes");
    refused("--token-file clients", &first.url);
    refused("", &first.url);
    drop(first);
    let coordinator = rig.start("coordinator --token-file all");
    refused("--token-file clients", "coordinators");

    let _workers = [(0, "nodes"), (1, "next")].map(|(disk, file)| rig.worker(disk, &format!("--token-file {file}")));
    let client = Client::new(&coordinator.url, &Dialer::new(None, Some("client")).unwrap());
    client.run(CREATE).unwrap();
    assert_eq!(client.run(JOINED_SUM).unwrap(), rig.sum());
}

#[test]
fn etcd_takes_a_user_and_a_password() {
    let mut rig = Rig::new(100);
    let mut etcd = rig.etcd_client();
    RUNTIME.block_on(async {
        for name in ["root", "pagescan"] {
            etcd.user_add(name, format!("{name}'s # word"), None).await.unwrap();
            etcd.role_add(name).await.unwrap();
            etcd.user_grant_role(name, name).await.unwrap();
        }
        etcd.role_grant_permission("pagescan", Permission::read_write("/pagescan/").with_prefix()).await.unwrap();
        etcd.auth_enable().await.unwrap();
    });
    write(rig.path("password"), "pagescan's # word\r\n").unwrap();
    assert_mentions(rig.run("nodes").unwrap_err(), &["--etcd-user"]);
    assert_mentions(rig.run("nodes --etcd-user root --etcd-password-file password").unwrap_err(), &["authentication"]);
    assert!(!rig.run("nodes --etcd http://me:hush@127.0.0.1:9").unwrap_err().contains("hush"));

    rig.secure_etcd("", "--etcd-user pagescan --etcd-password-file password");
    let (_workers, coordinator) = rig.all("");
    assert_eq!(coordinator.client().run(JOINED_SUM).unwrap(), rig.sum());
    // A restart ends every session.
    rig.etcd = None;
    rig.start_etcd();
    eventually("it has logged in again", || coordinator.client().run("create view v as select 1").is_ok());
}

#[test]
fn the_script_makes_certificates_that_work_and_mistakes_are_explained() {
    let rig = Rig::without_etcd(1);
    for folder in ["ours", "theirs"] {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/secrets"));
        assert!(script.arg(rig.path(folder)).args(["127.0.0.1", "elsewhere"]).output().unwrap().status.success());
    }
    assert_eq!(rig.path("ours").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let (mut own, key) = (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    write(rig.path("own.pem"), own.self_signed(&key).unwrap().pem()).unwrap();
    write(rig.path("own.key"), key.serialize_pem()).unwrap();

    let shows = |name: &str| format!("--tls-cert {name}.pem --tls-key {name}.key");
    let call = |url: &str, flags: &str| rig.run(&format!("workers --connect {url} {flags}"));
    let good = rig.start(&format!("serve {} --token-file ours/coordinator-tokens", shows("ours/127.0.0.1")));
    call(&good.url, "--tls-ca ours/ca.pem --token-file ours/client-token").unwrap();
    assert_mentions(call(&good.url, "--tls-ca theirs/ca.pem").unwrap_err(), &["--tls-ca"]);
    assert_mentions(call(&good.url.replace("+tls", ""), "").unwrap_err(), &["grpc+tls://"]);
    for (name, authority, why) in
        [("own", "own.pem", "self-signed"), ("ours/elsewhere", "ours/ca.pem", "subjectAltName")]
    {
        let server = rig.start(&format!("serve {}", shows(name)));
        assert_mentions(call(&server.url, &format!("--tls-ca {authority}")).unwrap_err(), &[why]);
    }
    let plain = rig.start("serve");
    assert_mentions(call(&plain.url.replace("grpc", "grpc+tls"), "--tls-ca ours/ca.pem").unwrap_err(), &["no TLS"]);
    let mutual = rig.start(&format!("serve {} --tls-client-ca ours/ca.pem", shows("ours/127.0.0.1")));
    assert_mentions(call(&mutual.url, "--tls-ca ours/ca.pem").unwrap_err(), &["client certificate"]);
    call(&mutual.url, &format!("--tls-ca ours/ca.pem {}", shows("ours/elsewhere"))).unwrap();
}

#[test]
fn the_script_changes_nothing_that_it_has_not_made() {
    let rig = Rig::without_etcd(1);
    let script = |folder: &str, host: &str| {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/secrets"));
        let done = script.arg(rig.path(folder)).arg(host).output().unwrap();
        if done.status.success() { Ok(()) } else { Err(String::from_utf8(done.stderr).unwrap()) }
    };
    let mode = |name: &str| rig.path(name).metadata().unwrap().permissions().mode() & 0o777;
    script("ours", "one").unwrap();
    write(rig.path("ours/two.key"), "mine").unwrap();
    set_permissions(rig.path("ours/two.key"), Permissions::from_mode(0o600)).unwrap();
    assert_mentions(script("ours", "two").unwrap_err(), &["two.key has no two.pem"]);
    script("ours", "three").unwrap();
    assert_eq!(std::fs::read(rig.path("ours/two.key")).unwrap(), b"mine");
    let modes = ["two.key", "ca.key", "ca.pem", "three.key", "three.pem", "node-token"];
    assert_eq!(modes.map(|name| mode(&format!("ours/{name}"))), [0o600, 0o600, 0o640, 0o640, 0o640, 0o640]);
    std::fs::remove_file(rig.path("ours/ca.pem")).unwrap();
    assert_mentions(script("ours", "one").unwrap_err(), &["ca.key has no ca.pem"]);

    set_permissions(rig.path("disk0"), Permissions::from_mode(0o755)).unwrap();
    assert_mentions(script("disk0", "one").unwrap_err(), &["chmod 700"]);
    assert_eq!(mode("disk0"), 0o755);
}
