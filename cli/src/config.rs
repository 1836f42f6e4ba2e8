//! Parses the command line, with a server's TOML file supplying the defaults.

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::args::{Command, ServeArgs};

pub fn parse() -> Result<Command> {
    let command = Command::parse();
    let Command::Serve(ServeArgs { config: Some(path), .. }) = &command else { return Ok(command) };
    let named = || path.display().to_string();
    let table: toml::Table = std::fs::read_to_string(path).with_context(named)?.parse().with_context(named)?;

    let mut parser = Command::command();
    let flags = parser.find_subcommand("serve").into_iter().flat_map(|serve| serve.get_arguments());
    let flags: Vec<String> =
        flags.filter_map(|flag| flag.get_long()).filter(|&name| name != "config").map(str::to_owned).collect();
    for (key, value) in table {
        if !flags.contains(&key.replace('_', "-")) {
            bail!("{}: no setting {key}; the settings are {}", named(), flags.join(", "));
        }
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        parser = parser
            .mut_subcommand("serve", |serve| serve.mut_arg(key.replace('-', "_"), |flag| flag.default_value(value)));
    }
    Ok(Command::from_arg_matches(&parser.get_matches())?)
}
