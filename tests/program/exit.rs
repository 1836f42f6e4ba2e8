//! The program ends cleanly: on a closed pipe, on a signal, and while its threads still run.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::Folder;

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
fn a_signal_leaves_nothing_of_a_copy() {
    let folder = Folder::new();
    let mut process =
        folder.command("query", Some("copy (select * from range(1000000000000)) to 'out/a/'")).spawn().unwrap();
    while !folder.0.path().join("out/.a.pagescan-draft/new").exists() {
        assert_eq!(process.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    kill_process(Pid::from_child(&process), Signal::INT).unwrap();
    assert!(!process.wait().unwrap().success());
    assert_eq!(folder.0.path().join("out").read_dir().unwrap().count(), 0);
}
