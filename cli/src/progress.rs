//! A progress bar on standard error, if that is a terminal and the work takes long.

use std::io::{IsTerminal, stderr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use pagescan_coordinator::{QueryReport, QueryState};
use tokio::task::JoinSet;

use crate::answer::Follower;
use crate::size::{duration, rounded};

const AFTER: Duration = Duration::from_millis(500);
const EVERY: Duration = Duration::from_millis(200);

pub struct Progress {
    /// `None` once it has ended.
    bar: Arc<Mutex<Option<ProgressBar>>>,
    follower: Arc<OnceLock<Follower>>,
    _drawing: JoinSet<()>,
}

impl Progress {
    pub fn start(quiet: bool) -> Self {
        let (bar, follower) = (Arc::<Mutex<_>>::default(), Arc::<OnceLock<_>>::default());
        let mut drawing = JoinSet::new();
        if !quiet && stderr().is_terminal() {
            *bar.lock().expect("it is not shared yet") = Some(ProgressBar::new(100));
            drawing.spawn(draw(bar.clone(), follower.clone()));
        }
        Self { bar, follower, _drawing: drawing }
    }

    pub fn follow(&self, follower: Option<Follower>) {
        follower.into_iter().for_each(|follower| _ = self.follower.set(follower));
    }

    /// Wipes it from the screen for good.
    pub fn end(&self) {
        self.bar.lock().ok().and_then(|mut bar| bar.take()).iter().for_each(ProgressBar::finish_and_clear);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end();
    }
}

async fn draw(bar: Arc<Mutex<Option<ProgressBar>>>, follower: Arc<OnceLock<Follower>>) {
    let style = ProgressStyle::with_template("{pos:>3}% ▕{bar:30}▏ {wide_msg}").expect("the template is valid");
    let (style, started) = (style.progress_chars("█▉▊▋▌▍▎▏ "), Instant::now());
    tokio::time::sleep(AFTER).await;
    loop {
        let report = match follower.get() {
            Some(follower) => follower().await,
            None => None,
        };
        match bar.lock().as_deref() {
            Ok(Some(bar)) => {
                bar.set_style(style.clone());
                bar.set_message(duration(started.elapsed().as_secs_f64()) + &detail(report.as_ref()));
                report.iter().for_each(|report| bar.set_position((report.progress * 100.0) as u64));
            }
            _ => return,
        }
        tokio::time::sleep(EVERY).await;
    }
}

fn detail(report: Option<&QueryReport>) -> String {
    match report {
        None => String::new(),
        Some(report) if report.state == QueryState::Queued => ", waiting for a turn".to_owned(),
        Some(report) => format!(", {} read", rounded(report.stats.bytes_read)),
    }
}
