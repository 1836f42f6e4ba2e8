//! A real S3 server, which checks signatures and has its own ETags and pages. `scripts/weed.sh` fetches it.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStoreExt, RetryConfig, WriteMultipart};
use tempfile::TempDir;

use super::{SUM, assert_sums, use_s3, write_ids};
use crate::rig::{RUNTIME, Rig, assert_mentions};

const IDENTITY: &str = r#"{"identities": [{"name": "test", "credentials": [{"accessKey": "id", "secretKey": "right"}], "actions": ["Admin"]}]}"#;

struct SeaweedFs {
    process: Child,
    endpoint: String,
    bucket: AmazonS3,
    _folder: TempDir,
}

impl SeaweedFs {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("s3.json"), IDENTITY).unwrap();
        let services =
            ["s3", "master", "volume", "filer"].map(|name| [format!("{name}.port"), format!("{name}.port.grpc")]);
        let flags = services.into_iter().flatten().chain(["s3.port.iceberg".to_owned()]);
        let free = Vec::from_iter(flags.map(|flag| (flag, TcpListener::bind("127.0.0.1:0").unwrap())));
        let endpoint = format!("http://{}", free[0].1.local_addr().unwrap());
        let process = Command::new("weed")
            .args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"])
            .args(["-master.volumeSizeLimitMB=64", "-volume.max=40", "-filer", "-s3", "-s3.config=s3.json"])
            .args(free.into_iter().map(|(flag, port)| format!("-{flag}={}", port.local_addr().unwrap().port())))
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("weed is not on the PATH; `source scripts/weed.sh` fetches it");
        let bucket = AmazonS3Builder::new().with_endpoint(&endpoint).with_allow_http(true).with_bucket_name("lake");
        let bucket = bucket.with_access_key_id("id").with_secret_access_key("right");
        let bucket = bucket.with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() }).build().unwrap();
        let (store, started) = (Self { process, endpoint, bucket, _folder: folder }, Instant::now());
        // The first object makes the bucket.
        while let Err(error) = RUNTIME.block_on(store.bucket.put(&"ready".into(), vec![0; 1 << 20].into())) {
            assert!(started.elapsed() < Duration::from_secs(120), "{error}");
            std::thread::sleep(Duration::from_millis(200));
        }
        store
    }

    async fn put_in_parts(&self, key: &str, content: &[u8]) -> object_store::Result<()> {
        let mut upload = WriteMultipart::new(self.bucket.put_multipart(&key.into()).await?);
        upload.write(content);
        upload.finish().await.map(drop)
    }
}

impl Drop for SeaweedFs {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn tables_are_read_from_a_real_store() {
    let (mut rig, store, cache) = (Rig::new(), SeaweedFs::start(), tempfile::tempdir().unwrap());
    use_s3(&mut rig.settings, &store.endpoint, "id", "right");
    (rig.settings.stores, rig.settings.max_read) = (vec!["s3://lake/".into()], 4 << 20);
    (rig.settings.disk_cache, rig.settings.index_dir) = (Some(cache.path().into()), Some(cache.path().into()));
    let content = |ids| {
        write_ids(&rig, "file", ids);
        std::fs::read(rig.path("file")).unwrap()
    };
    let client = rig.client(None);
    for ids in [0..400_000, 1..400_001] {
        RUNTIME.block_on(store.put_in_parts("t/k=a b+c/large", &content(ids.clone()))).unwrap();
        assert_sums(&client, ids);
    }
    assert_eq!(client.query("select count(*) from 's3://lake/t'").1.bytes_read, 0);
    client.query(r#"create index on "s3://lake/t/" (twice)"#);
    let (rows, stats) = rig.client(None).query("select id from 's3://lake/t/' where twice = 4001");
    assert_eq!((rows.len(), stats.pages_read, stats.ignored_indexes.len()), (0, 0, 0));

    // A page of a listing has a thousand.
    let (bucket, small) = (&store.bucket, &content(1..2));
    let put = |at| async move { bucket.put(&format!("many/{at}").into(), small.clone().into()).await };
    RUNTIME.block_on(stream::iter(0..1010).map(put).buffer_unordered(8).try_collect::<Vec<_>>()).unwrap();
    assert_eq!(client.query("select sum(id) from 's3://lake/many/'").0, [["1010"]]);

    use_s3(&mut rig.settings, &store.endpoint, "id", "wrong");
    assert_mentions(rig.client(None).error(SUM), &["s3://lake/t/", "SignatureDoesNotMatch"]);
}

#[test]
fn results_are_written_to_a_real_store() {
    let (mut rig, store) = (Rig::new(), SeaweedFs::start());
    use_s3(&mut rig.settings, &store.endpoint, "id", "right");
    (rig.settings.stores, rig.settings.writable) = (vec!["s3://lake/".into()], vec!["s3://lake/t/".into()]);
    rig.settings.max_read = 4 << 20;
    let client = rig.client(None);
    let copy = |rows: i64, rest: &str| {
        let columns = "value as id, value * 2 as twice, ['a b+c', 'é/%'][value % 2 + 1] as k";
        format!("copy (select {columns} from range({rows})) to 's3://lake/t/{rest}")
    };
    // Its file has three parts.
    client.query(&copy(1_200_000, "' options (compression none)"));
    assert_sums(&client, 0..1_200_000);
    assert_mentions(client.error(&copy(10, "'")), &["there already"]);
    client.query(&copy(10, "' partitioned by (k) options (overwrite true)"));
    assert_sums(&client, 0..10);
    assert_eq!(client.query("select sum(id) from 's3://lake/t/' where k = 'é/%'").0, [["25"]]);
    client.query(&copy(3, "one.parquet'"));
    assert_mentions(client.error(&copy(4, "one.parquet'")), &["there already"]);
    assert_eq!(client.query("select count(*) from 's3://lake/t/'").0, [["13"]]);
}
