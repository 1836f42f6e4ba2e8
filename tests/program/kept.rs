//! `pagescan serve` keeps its tables and views across a restart.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::rig::{Folder, Server};

const CREATE: &str = "create external table e stored as parquet location 't/'";
const NAMES: &str = "select table_name n from information_schema.tables where table_schema = 'public' order by 1";

fn run(folder: &Folder, server: &Server, sql: &str) -> String {
    folder.text(&format!("query --connect {} --format csv", server.url), Some(sql))
}

fn refuses(folder: &Folder, server: &Server, sql: &str, mention: &str) {
    folder.fails(&format!("query --connect {}", server.url), Some(sql), &[mention]);
}

fn default_file(folder: &Folder) -> PathBuf {
    let all = std::fs::read_dir(folder.0.path().join(".state/pagescan")).unwrap().map(|entry| entry.unwrap().path());
    let [only] = Vec::from_iter(all.filter(|path| path.extension().unwrap() == "json")).try_into().unwrap();
    only
}

#[test]
fn tables_and_views_outlast_a_killed_server() {
    let folder = Folder::new();
    let server = folder.serve("--workers 1");
    run(&folder, &server, "create table m as values (1)");
    assert!(!folder.0.path().join(".state").exists());
    for sql in [
        CREATE,
        "create external table typed (id double) stored as parquet location 't/a.parquet'",
        "create external table dropped stored as parquet location 't/'",
        "create view v as select id from e where id < 10",
        "create view a as select sum(id) s from v",
        "create view needy as select * from m",
        "drop table dropped",
        "drop table if exists v",
    ] {
        run(&folder, &server, sql);
    }
    assert_eq!(default_file(&folder).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    drop(server);

    let server = folder.serve("--workers 1");
    assert_eq!(run(&folder, &server, NAMES), "n\na\ne\nneedy\ntyped\nv\n");
    assert_eq!(run(&folder, &server, "select * from a"), "s\n45\n");
    assert_eq!(run(&folder, &server, "select max(id) / 2 h from typed"), "h\n1499.5\n");
    refuses(&folder, &server, "select * from needy", "the view needy needs it");
    refuses(&folder, &server, "drop table v", "no table v");
    run(&folder, &server, "drop view needy");
    run(&folder, &server, "create or replace table typed as select count(*) n from typed");
    assert_eq!(run(&folder, &server, "select * from typed"), "n\n3000\n");
    drop(server);
    assert_eq!(run(&folder, &folder.serve("--workers 1"), NAMES), "n\na\ne\nv\n");
    assert_eq!(run(&folder, &folder.serve("--no-tables-file"), NAMES), "n\n");
    assert_eq!(run(&folder, &folder.serve("--data-dir t"), NAMES), "n\n");
}

#[test]
fn only_what_can_be_defined_again_comes_back() {
    let folder = Folder::new();
    let server = folder.serve("--workers 1");
    for sql in [
        CREATE,
        "create view v as select id from e",
        "create or replace view v as select * from v where id < 10",
        "prepare p as create view w as select 1",
        "execute p",
    ] {
        run(&folder, &server, sql);
    }
    drop(server);
    let server = folder.serve("--workers 1");
    assert_eq!(run(&folder, &server, NAMES), "n\ne\n");
    run(&folder, &server, "drop schema public cascade");
    drop(server);
    assert_eq!(run(&folder, &folder.serve("--workers 1"), NAMES), "n\n");
}

#[test]
fn a_script_creates_its_tables_again_after_each_start() {
    let folder = Folder::new();
    for (location, count) in [("t/", "n\n6000\n"), ("t/", "n\n6000\n"), ("t/a.parquet", "n\n3000\n")] {
        let server = folder.serve("--workers 1");
        run(&folder, &server, &CREATE.replace("t/", location));
        run(&folder, &server, "create view v as select count(*) n from e");
        assert_eq!(run(&folder, &server, "select * from v"), count);
        refuses(&folder, &server, CREATE, "already exists");
    }
    let server = folder.serve("--workers 1");
    run(&folder, &server, &CREATE.replace("table e", "table if not exists e"));
    refuses(&folder, &server, &CREATE.replace("t/", "nowhere/"), "nowhere");
    assert_eq!(run(&folder, &server, "select count(*) n from e"), "n\n3000\n");
}

#[test]
fn a_table_outlasts_a_start_without_its_files() {
    let folder = Folder::new();
    run(&folder, &folder.serve("--workers 1"), CREATE);
    let (there, away) = (folder.0.path().join("t"), folder.0.path().join("away"));
    std::fs::rename(&there, &away).unwrap();
    let server = folder.serve("--workers 1");
    refuses(&folder, &server, "select count(*) n from e", "t/");
    std::fs::rename(&away, &there).unwrap();
    assert_eq!(run(&folder, &server, "select count(*) n from e"), "n\n6000\n");
}

#[test]
fn servers_that_share_a_file_lose_none_of_each_others_tables() {
    let folder = Folder::new();
    let servers = [0, 1].map(|_| folder.serve("--tables-file kept/tables.json"));
    std::thread::scope(|threads| {
        for at in 0..12 {
            let (folder, server) = (&folder, &servers[at % 2]);
            threads.spawn(move || run(folder, server, &format!("create view v{at} as select {at}")));
        }
    });
    run(&folder, &servers[0], "drop view if exists v1");
    assert_eq!(run(&folder, &folder.serve("--tables-file kept/tables.json"), NAMES).lines().count(), 13);
}

#[test]
fn format_1_opens_and_other_files_are_left_as_they_are() {
    let folder = Folder::new();
    let path = folder.0.path().join("tables.json");
    let first = r#"{"format": 1, "tables": {"e": {"parquet": {"location": "t/"}},
        "v": {"view": {"sql": "create view v as select count(*) n from e", "quoted_paths": true}}}}"#;
    std::fs::write(&path, first).unwrap();
    assert_eq!(run(&folder, &folder.serve("--tables-file tables.json"), "select * from v"), "n\n6000\n");
    for (text, mention) in [(r#"{"format": 2, "tables": []}"#, "format 2"), (&first[..40], "no list of tables")] {
        std::fs::write(&path, text).unwrap();
        folder.fails("serve --tables-file tables.json", None, &["tables.json", mention]);
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn only_a_file_that_was_asked_for_must_be_writable() {
    let folder = Folder::new();
    std::fs::write(folder.0.path().join(".state"), "no folder").unwrap();
    folder.fails("serve --tables-file .state/tables.json", None, &["cannot keep tables in", ".state/tables.json"]);
    let server = folder.serve("--workers 1");
    run(&folder, &server, CREATE);
    assert_eq!(run(&folder, &server, "select count(*) n from e"), "n\n6000\n");
}
