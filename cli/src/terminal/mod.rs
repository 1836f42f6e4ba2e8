//! Standard error and signals: messages, the log, the progress bar and Ctrl-C.

pub mod interrupt;
pub mod logs;
pub mod progress;

use std::fmt::Display;
use std::io::Write;

use pagescan_server::display::escaped_lines;

/// Writes a message to standard error, if anyone is still there. Its later lines are indented, so that none can
/// pass for another message.
pub fn say(message: impl Display) {
    _ = std::io::stderr().write_all((escaped_lines(&message.to_string(), "\n  ") + "\n").as_bytes());
}
