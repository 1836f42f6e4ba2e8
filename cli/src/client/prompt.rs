//! The prompt of `pagescan query`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use pagescan_coordinator::split_script;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Config, Editor, Helper};

use super::connection::Connection;
use crate::args::{Format, ResultArgs};
use crate::output::OutputClosed;
use crate::terminal::interrupt::Interrupted;
use crate::terminal::say;

const HISTORY_FILE: &str = ".pagescan_history";
const HISTORY_ENTRIES: usize = 1000;
const HELP: &str = "\
Statements end with a semicolon. Ctrl-C cancels one, and Ctrl-R searches earlier ones.
.tables        List the tables
.mode FORMAT   Show results as table, csv, tsv, json or jsonl
.maxrows N     Show at most N rows of a table, or all with 0
.quit          Leave, as Ctrl-D does";

/// Enter starts another line until the last statement has its semicolon.
struct Statements;

impl Validator for Statements {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = context.input().trim_start().starts_with('.') || split_script(context.input()).1.is_none();
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for Statements {
    type Candidate = String;
}

impl Hinter for Statements {
    type Hint = String;
}

impl Highlighter for Statements {}
impl Helper for Statements {}

pub async fn run(connection: &Connection, mut result: ResultArgs) -> Result<()> {
    ensure!(
        result.output.is_none(),
        "--output takes the results of given SQL; at the prompt, redirect standard output"
    );
    // It edits on the terminal itself, so that standard output holds only results.
    let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_ENTRIES)?.build();
    let mut editor = Editor::<_, FileHistory>::with_config(config)?;
    editor.set_helper(Some(Statements));
    let mut history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
    // There is none the first time.
    history.iter().for_each(|path| _ = editor.load_history(path));

    say(format_args!("pagescan {}. End a statement with a semicolon, or try .help", env!("CARGO_PKG_VERSION")));
    loop {
        let input = match editor.readline("pagescan> ") {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read the terminal"),
        };
        editor.add_history_entry(input.trim())?;
        if let Some(path) = &history
            && let Err(error) = editor.append_history(path)
        {
            say(format_args!("the history cannot be kept in {}: {error}", path.display()));
            history = None;
        }
        let outcome = match Vec::from_iter(input.trim_end_matches([';', ' ']).split_whitespace())[..] {
            [".quit" | ".exit"] => return Ok(()),
            [".tables"] => connection.script("show tables", &result).await,
            [command, ref arguments @ ..] if command.starts_with('.') => {
                run_dot_command(command, arguments, &mut result)
            }
            _ if split_script(&input) == (Vec::new(), None) => Ok(()),
            _ => connection.script(&input, &result).await,
        };
        let Err(error) = outcome else { continue };
        match error.downcast_ref().map(Interrupted::is_ctrl_c) {
            Some(true) => say(error),
            None if !error.is::<OutputClosed>() => say(format_args!("error: {error:#}")),
            _ => return Err(error),
        }
    }
}

fn run_dot_command(command: &str, arguments: &[&str], result: &mut ResultArgs) -> Result<()> {
    match (command, arguments) {
        (".help", []) => say(HELP),
        (".mode", [name]) => {
            result.format =
                Some(Format::from_str(name, true).map_err(|_| anyhow!("choose table, csv, tsv, json or jsonl"))?);
        }
        (".maxrows", [rows]) => result.max_rows = Some(rows.parse().context("give a number of rows")?),
        _ => bail!("no such command; .help lists them"),
    }
    Ok(())
}
