//! Nobody can read a sidecar who cannot read its file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use super::contents::{keyed, plain};
use crate::rig::Rig;

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_sidecar_follows_its_files_mode_and_group() {
    let rig = Rig::new();
    rig.write("t", &keyed(100), plain(10));
    let (client, file, sidecar) = (rig.client(None), rig.path("t"), rig.path(".pagescan/t.index"));
    for wanted in [0o644, 0o600, 0o640] {
        chmod(&file, wanted);
        client.query("create index on t (key)");
        assert_eq!(mode(&sidecar), wanted);
    }

    // Only root may choose any group. For others this stays their own.
    _ = chown(&file, None, Some(54321));
    client.query("create index on t");
    assert_eq!((sidecar.metadata().unwrap().gid(), mode(&sidecar)), (file.metadata().unwrap().gid(), 0o640));

    chmod(&file, 0o600);
    assert_eq!(client.query("select * from t where key = 38").1.pages_read, 2);
    assert_eq!(mode(&sidecar), 0o600, "any query closes it");
}

#[test]
fn an_index_folder_is_closed_where_the_way_to_a_file_is() {
    let (mut rig, elsewhere) = (Rig::new(), tempfile::tempdir().unwrap());
    rig.settings.index_dir = Some(elsewhere.path().to_owned());
    rig.write("home/t/a", &keyed(100), plain(10));
    let own = elsewhere.path().join(rig.path("home").canonicalize().unwrap().strip_prefix("/").unwrap());
    for closed in [0o750, 0o700] {
        chmod(rig.path("home"), closed);
        rig.client(None).query("create index on 'home/t'");
        assert_eq!(mode(&own) & !closed, 0);
    }
}

#[test]
fn a_link_into_a_private_folder_gets_a_private_sidecar() {
    let rig = Rig::new();
    rig.write("private/a", &keyed(100), plain(10));
    chmod(rig.path("private/a"), 0o644);
    chmod(rig.path("private"), 0o700);
    symlink("private/a", rig.path("t")).unwrap();
    rig.client(None).query("create index on t");
    assert_eq!(mode(rig.path(".pagescan/t.index")), 0o600);
}
