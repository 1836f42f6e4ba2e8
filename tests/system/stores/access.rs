//! A server calls only the stores that it was given, and shows no secret.

use super::mock::KEY_ID;
use super::{SUM, assert_sums, lake, set_variables, write_ids};
use crate::rig::assert_mentions;

#[test]
fn a_server_asks_for_nothing_outside_its_stores() {
    let (mut rig, store) = lake();
    write_ids(&rig, "t/a", 0..10);
    write_ids(&rig, "top/a", 0..10);
    rig.settings.stores = vec!["s3://lake/t".into()];
    let (client, web) = (rig.client(None), format!("{}/lake/t/a", store.endpoint));
    for outside in ["s3://lake/top/", "s3://lake/", "s3://lake/t*/a", "s3://other/t/", &web] {
        assert_mentions(client.error(&format!("select * from '{outside}'")), &[outside, "--store"]);
    }
    assert_mentions(client.error("select * from 's3://lake/t/../top/a'"), &["`..`"]);
    for sql in [
        "select * from 's3://me:hush@lake/t/'",
        "create external table e stored as parquet location 's3://me:hush@lake/t/'",
    ] {
        let error = client.error(sql);
        assert!(error.contains("password") && !error.contains("hush"), "{error}");
    }
    assert_eq!(store.state().requests, [""; 0]);

    assert_sums(&client, 0..10);
    assert_mentions(client.error("select * from 's3://lake/t/%2e%2e/top/a'"), &["no such file"]);
    let requests = store.state().requests.clone();
    assert!(requests.iter().all(|line| line.contains(" /lake/t/") || line.contains("prefix=t%2F")), "{requests:?}");

    rig.settings.stores.clear();
    assert_mentions(rig.client(None).error(SUM), &["--store"]);
}

#[test]
fn a_failure_names_the_url_and_the_cause_but_no_secret() {
    let (mut rig, store) = lake();
    write_ids(&rig, "t/a", 0..10);
    rig.settings.stores.push("s3://gone".into());
    assert_mentions(rig.client(None).error("select * from 's3://gone/t/'"), &["s3://gone/t/", "no such bucket"]);
    let mut error = |key_id, allows_http| {
        let variables = [
            ("AWS_ENDPOINT_URL", &*store.endpoint),
            ("AWS_ALLOW_HTTP", allows_http),
            ("AWS_ACCESS_KEY_ID", key_id),
            ("AWS_SECRET_ACCESS_KEY", "hush-secret"),
            ("AWS_SESSION_TOKEN", "hush-token"),
        ];
        set_variables(&mut rig.settings, &variables);
        let error = rig.client(None).error(SUM);
        assert!(!format!("{error} {:?}", rig.settings).contains("hush"), "{error}");
        error
    };
    assert_mentions(error("hush-id", "true"), &["s3://lake/t/", "403", "InvalidAccessKeyId", "credentials"]);
    assert_mentions(error(KEY_ID, "false"), &["s3://lake/t/", "AWS_ALLOW_HTTP"]);
}

#[test]
fn a_server_follows_no_redirect() {
    let (mut rig, store) = lake();
    write_ids(&rig, "t/a", 0..10);
    write_ids(&rig, "private", 0..10);
    rig.settings.stores = ["t", "moved"].map(|folder| format!("{}/lake/{folder}/", store.endpoint)).into();
    let (client, count) = (rig.client(None), |key| format!("select count(*) from '{}/lake/{key}'", store.endpoint));
    assert_eq!(client.query(&count("t/a")).0, [["10"]]);
    assert_mentions(client.error(&count("moved/private")), &["redirect"]);
    assert!(!store.state().requests.iter().any(|line| line.contains("/lake/private")));
}
