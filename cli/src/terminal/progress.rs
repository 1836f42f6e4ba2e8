//! A progress bar on standard error, if that is a terminal and the work takes long.

use std::io::{IsTerminal, stderr};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use console::Term;
use futures::future::BoxFuture;
use pagescan_coordinator::{QueryReport, QueryState};
use pagescan_server::display::{duration, rounded};
use tokio::task::JoinSet;

const AFTER: Duration = Duration::from_millis(500);
const EVERY: Duration = Duration::from_millis(200);
const BAR_CELLS: usize = 30;
/// The terminal echoes Ctrl-C after the bar. On a full line that would move the cursor on, and leave the bar behind.
const MARGIN: usize = 4;

/// Asks how far a query has come.
pub type ProgressSource = Arc<dyn Fn() -> BoxFuture<'static, Option<QueryReport>> + Send + Sync>;

#[derive(PartialEq, Eq)]
enum Line {
    Blank,
    Drawn,
    Ended,
}

pub struct Progress {
    line: Arc<Mutex<Line>>,
    progress_source: Arc<OnceLock<ProgressSource>>,
    _drawing: JoinSet<()>,
}

impl Progress {
    pub fn start(quiet: bool) -> Self {
        let (line, progress_source) = (Arc::new(Mutex::new(Line::Blank)), Arc::<OnceLock<_>>::default());
        let mut drawing = JoinSet::new();
        if !quiet && stderr().is_terminal() {
            drawing.spawn(draw(line.clone(), progress_source.clone()));
        }
        Self { line, progress_source, _drawing: drawing }
    }

    pub fn follow(&self, progress_source: Option<ProgressSource>) {
        progress_source.into_iter().for_each(|progress_source| _ = self.progress_source.set(progress_source));
    }

    /// Wipes it from the screen for good.
    pub fn end(&self) {
        if self.line.lock().is_ok_and(|mut line| std::mem::replace(&mut *line, Line::Ended) == Line::Drawn) {
            _ = Term::stderr().clear_line();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end();
    }
}

async fn draw(line: Arc<Mutex<Line>>, progress_source: Arc<OnceLock<ProgressSource>>) {
    let (terminal, started) = (Term::buffered_stderr(), Instant::now());
    tokio::time::sleep(AFTER).await;
    loop {
        let report = match progress_source.get() {
            Some(progress_source) => progress_source().await,
            None => None,
        };
        let room = usize::from(terminal.size().1).saturating_sub(MARGIN);
        let text: String = bar(report.as_ref(), started.elapsed()).chars().take(room).collect();
        match line.lock() {
            Ok(mut line) if *line != Line::Ended => {
                *line = Line::Drawn;
                _ = terminal.clear_line().and_then(|()| terminal.write_str(&text)).and_then(|()| terminal.flush());
            }
            _ => return,
        }
        tokio::time::sleep(EVERY).await;
    }
}

fn bar(report: Option<&QueryReport>, elapsed: Duration) -> String {
    let percent = report.map_or(0, |report| (report.progress * 100.0) as usize).min(100);
    let detail = match report {
        None => String::new(),
        Some(report) if report.state == QueryState::Queued => ", waiting for a turn".to_owned(),
        Some(report) => format!(", {} read", rounded(report.stats.bytes_read)),
    };
    let done = "█".repeat(percent * BAR_CELLS / 100);
    format!("{percent:>3}% ▕{done:BAR_CELLS$}▏ {}{detail}", duration(elapsed.as_secs_f64()))
}
