//! Stores the files of a `COPY` as they arrive.

use std::time::Duration;

use futures::executor::block_on_stream;
use pagescan_protocol::writing::{WriteStep, WriteSteps, WriteTarget};
use parking_lot::RwLock;

use crate::storage::Storage;
use crate::storage::local::overwrite;
use crate::{Error, ErrorKind, Result};

/// Each write that is under way in this process shares it.
static WRITING: RwLock<()> = RwLock::new(());

/// For a process that is about to end. Writes that were given up may still be clearing their files away.
pub fn wait_for_writes() {
    drop(WRITING.try_write_for(Duration::from_secs(2)));
}

/// Blocks until the steps end, so that a write which is given up still clears its files away.
pub fn follow(storage: &dyn Storage, target: &WriteTarget, steps: WriteSteps) -> Result<()> {
    let _writing = WRITING.read_recursive();
    let write = || {
        overwrite::check_name(&target.location)?;
        let mut draft = storage.begin_result(target)?;
        for step in block_on_stream(steps) {
            match step {
                WriteStep::Append { name, .. } if !lies_within(target, &name) => {
                    return Err(Error::invalid(format!("{name} is no name for a file of the result")));
                }
                WriteStep::Append { name, bytes, is_last } => draft.append(&name, bytes, is_last)?,
                WriteStep::Publish => return draft.publish(),
            }
        }
        Err(Error::new(ErrorKind::Cancelled, "the result broke off, so nothing was written"))
    };
    write().map_err(|error| error.in_file(&target.location))
}

fn lies_within(target: &WriteTarget, name: &str) -> bool {
    let is_plain = |step: &str| !step.is_empty() && !step.starts_with('.') && !step.contains('\\');
    if target.is_folder { name.ends_with(".parquet") && name.split('/').all(is_plain) } else { name.is_empty() }
}
