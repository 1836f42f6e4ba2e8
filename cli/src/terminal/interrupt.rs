//! Ctrl-C and other signals end a request by way of an error, so that it is stopped and leaves no half-written result.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ, c_int};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// A request that is held up by a full pipe cannot end itself. After this long, the process ends without it.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

static SIGNALS: LazyLock<watch::Sender<c_int>> = LazyLock::new(watch::Sender::default);

#[derive(Debug, thiserror::Error)]
#[error("cancelled")]
pub struct Interrupted(c_int);

impl Interrupted {
    pub fn is_ctrl_c(&self) -> bool {
        self.0 == SIGINT
    }

    /// Ends the process as the signal would have, which is how a shell knows to stop its script too.
    pub fn die(&self) -> ! {
        // SAFETY: none of the calls touches memory of ours.
        unsafe {
            libc::signal(self.0, libc::SIG_DFL);
            libc::raise(self.0);
            // The first process of a container outlives that. Like `main`, it must run no exit handlers.
            libc::_exit(128 + self.0)
        }
    }
}

/// As `nohup` arranges.
fn is_ignored(number: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new one the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Takes over the signals that would end the process. With `at_a_prompt`, the process outlives Ctrl-C.
pub fn listen(at_a_prompt: bool) -> Result<()> {
    // A file that outgrows `ulimit -f` then fails to be written, as on a full disk.
    // SAFETY: the call touches no memory of ours.
    unsafe { libc::signal(SIGXFSZ, libc::SIG_IGN) };
    let mut signals = stream::SelectAll::new();
    for number in
        [SIGINT, SIGTERM].into_iter().chain([SIGHUP, SIGQUIT].into_iter().filter(|&number| !is_ignored(number)))
    {
        let mut own = signal(SignalKind::from_raw(number))?;
        signals.push(stream::poll_fn(move |context| own.poll_recv(context).map(|_| Some(Interrupted(number)))));
    }
    tokio::spawn(async move {
        while let Some(signal) = signals.next().await {
            let is_heard = SIGNALS.send(signal.0).is_ok();
            if !(at_a_prompt && signal.is_ctrl_c()) {
                tokio::time::sleep(if is_heard { GRACE_PERIOD } else { Duration::ZERO }).await;
                signal.die();
            }
        }
    });
    Ok(())
}

/// The first signal from this call on.
pub fn next() -> impl Future<Output = Interrupted> {
    let mut signals = SIGNALS.subscribe();
    async move {
        // The sender is never dropped.
        _ = signals.changed().await;
        Interrupted(*signals.borrow())
    }
}
