//! Keeps the control side's long-lived tasks running.
//!
//! A task that panics is started again, after a longer pause each time. One that keeps panicking, or that cannot be
//! started again, makes the process unready, so that frozen routes never look healthy. No connection is closed.

use std::{panic::AssertUnwindSafe, pin::pin, time::Duration};

use futures::FutureExt;
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::{
    metrics,
    readiness::{Check, Lifecycle},
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const PANICS_UNTIL_UNREADY: u32 = 3;
/// A task that has run for this long has recovered.
const RECOVERED_AFTER: Duration = Duration::from_secs(10);

/// Spawns the future that `start` makes, and a new one after each panic.
pub fn spawn<F>(
    lifecycle: &Lifecycle,
    task: impl Into<String>,
    mut start: impl FnMut() -> F + Send + 'static,
) -> JoinHandle<()>
where
    F: Future<Output = ()> + Send,
{
    let mut supervisor = Supervisor::new(lifecycle, task);
    tokio::spawn(async move { while supervisor.must_restart(start()).await {} })
}

/// For a task whose state outlives a panic: `while supervisor.must_restart(state.run()).await {}`.
///
/// The task's own [`Check`] belongs to that state. One that a panic drops leaves the process unready for good.
pub struct Supervisor {
    lifecycle: Lifecycle,
    task: String,
    panics_in_a_row: u32,
    /// Keeps the process unready for as long as it is held.
    breakdown: Option<Check>,
}

impl Supervisor {
    pub fn new(lifecycle: &Lifecycle, task: impl Into<String>) -> Self {
        Self { lifecycle: lifecycle.clone(), task: task.into(), panics_in_a_row: 0, breakdown: None }
    }

    /// Runs the task once. False if it returned; true, after a pause, if it panicked.
    pub async fn must_restart(&mut self, run: impl Future<Output = ()>) -> bool {
        #[cfg(debug_assertions)]
        let run = with_injected_panics(self.task.clone(), run);
        let mut run = pin!(AssertUnwindSafe(run).catch_unwind());
        let ended = match timeout(RECOVERED_AFTER, &mut run).await {
            Ok(ended) => ended,
            Err(_still_running) => {
                self.note_recovery();
                run.await
            }
        };
        if ended.is_ok() {
            self.note_recovery();
            return false;
        }
        sleep(self.note_panic()).await;
        true
    }

    fn note_recovery(&mut self) {
        self.panics_in_a_row = 0;
        if self.breakdown.take().is_some() {
            info!(task = self.task, "a task that kept panicking is working again");
        }
    }

    /// Returns the pause before the next start.
    fn note_panic(&mut self) -> Duration {
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.panics_in_a_row)).min(LONGEST_PAUSE);
        self.panics_in_a_row += 1;
        metrics::count_task_restart();
        warn!(task = self.task, ?pause, "restarting a task that panicked");
        if self.panics_in_a_row == PANICS_UNTIL_UNREADY {
            error!(task = self.task, "a task keeps panicking, so the gateway is unready until it recovers");
            self.breakdown = Some(self.lifecycle.breakdown(&self.task, "keeps panicking; please report this bug"));
        }
        pause
    }
}

/// No input is known to cause a panic, so tests of a debug build ask for one: a task panics while the file that
/// `SNIGATE_TEST_PANICS` names has a line with the task's name.
#[cfg(debug_assertions)]
async fn with_injected_panics(task: String, run: impl Future<Output = ()>) {
    let Some(file) = std::env::var_os("SNIGATE_TEST_PANICS") else { return run.await };
    let mut run = pin!(run);
    loop {
        let tasks = std::fs::read_to_string(&file).unwrap_or_default();
        assert!(!tasks.lines().any(|line| line == task), "a test asked for this panic");
        if timeout(Duration::from_millis(50), &mut run).await.is_ok() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    };

    use super::{super::readiness::Phase, *};
    use crate::model::request::Source;

    fn serving() -> Lifecycle {
        let lifecycle = Lifecycle::default();
        lifecycle.enter(Phase::Serving);
        lifecycle
    }

    /// A task whose first `panics` runs panic after `lasting`. Returns the count of its starts.
    fn faulty(lifecycle: &Lifecycle, panics: u32, lasting: Duration) -> Arc<AtomicU32> {
        let starts = Arc::<AtomicU32>::default();
        let counted = starts.clone();
        spawn(lifecycle, "the watch", move || {
            let earlier_starts = counted.fetch_add(1, Relaxed);
            async move {
                sleep(lasting).await;
                assert!(earlier_starts >= panics, "a bug");
                std::future::pending().await
            }
        });
        starts
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_now_and_then_is_restarted_and_the_process_stays_ready() {
        let lifecycle = serving();
        let starts = faulty(&lifecycle, 5, RECOVERED_AFTER * 2);
        for _ in 0..200 {
            sleep(Duration::from_secs(1)).await;
            assert!(lifecycle.readiness().ready);
        }
        assert_eq!(starts.load(Relaxed), 6);
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_keeps_panicking_is_paced_and_leaves_the_process_unready_until_it_recovers() {
        let lifecycle = serving();
        let starts = faulty(&lifecycle, 6, Duration::ZERO);
        sleep(Duration::from_secs(1)).await;
        assert_eq!((starts.load(Relaxed), lifecycle.readiness().ready), (4, false));
        assert_eq!(lifecycle.readiness().notes, ["the watch: keeps panicking; please report this bug"]);
        sleep(RECOVERED_AFTER * 2).await;
        assert_eq!((starts.load(Relaxed), lifecycle.readiness().ready), (7, true));
    }

    #[tokio::test]
    async fn a_task_that_nothing_restarts_leaves_the_process_unready() {
        let lifecycle = serving();
        let check = lifecycle.require(Source::Consul, "Consul");
        let task = tokio::spawn(async move {
            check.pass();
            panic!("a bug");
        });
        assert!(task.await.is_err());
        assert!(!lifecycle.readiness().ready);
    }
}
