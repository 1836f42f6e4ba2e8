//! Parses the command line, with a server's TOML file supplying the defaults.

use std::ffi::OsString;

use anyhow::{Context, Result, bail};
use clap::Parser;
use toml::Value;

use super::server::ServerArgs;

/// As a flag would give it.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// `server` gives a server's subcommand and its flags.
pub fn parse<Command: Parser>(
    arguments: &[OsString],
    server: fn(&Command) -> Option<(&'static str, &ServerArgs)>,
) -> Result<Command> {
    let command = Command::parse_from(arguments);
    let Some((role, server)) = server(&command) else { return Ok(command) };
    let Some(path) = &server.config else { return Ok(command) };
    let named = || path.display().to_string();
    let table: toml::Table = std::fs::read_to_string(path).with_context(named)?.parse().with_context(named)?;

    let mut parser = Command::command();
    let flags = parser.find_subcommand(role).into_iter().flat_map(|role| role.get_arguments());
    let flags: Vec<String> =
        flags.filter_map(|flag| flag.get_long()).filter(|&name| name != "config").map(str::to_owned).collect();
    for (key, value) in table {
        if !flags.contains(&key.replace('_', "-")) {
            bail!("{}: no setting {key}; the settings are {}", named(), flags.join(", "));
        }
        parser = parser.mut_subcommand(role, |role| {
            role.mut_arg(key.replace('-', "_"), |flag| flag.default_value(as_text(&value)))
        });
    }
    Ok(Command::from_arg_matches(&parser.get_matches_from(arguments))?)
}
