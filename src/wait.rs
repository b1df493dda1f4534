//! Inactivity timeouts: a wait warns when progress stalls, and fails if the stall continues.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::error::{Error, Result};
use crate::ui;

pub struct Wait {
    /// The text that follows "waiting for" in messages.
    subject: String,
    /// The time without progress after which a warning is printed. After `limit`, the wait fails.
    notice: Duration,
    limit: Duration,
    progress: Arc<Notify>,
}

impl Wait {
    pub fn new(subject: impl ToString, notice: Duration, limit: Duration) -> Self {
        Self { subject: subject.to_string(), notice, limit, progress: Arc::default() }
    }

    /// Each item of the returned stream counts as progress.
    pub fn track_progress<S: Stream>(&self, stream: S) -> impl Stream<Item = S::Item> + use<S> {
        let progress = self.progress.clone();
        stream.inspect(move |_| progress.notify_one())
    }

    pub async fn until<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let Self { subject, notice, limit, progress } = self;
        let time = |length: &Duration| ui::duration(length.as_secs_f64());
        let stall = async || {
            sleep(*notice).await;
            let (notice_text, limit_text) = (time(notice), time(limit));
            ui::warn(format_args!(
                "no progress in {notice_text} while waiting for {subject}; the limit is {limit_text}"
            ));
            sleep(limit.saturating_sub(*notice)).await;
        };
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                value = &mut work => return Ok(value),
                () = progress.notified() => {}
                () = stall() => {
                    return Err(Error::environment(format!("no progress in {} while waiting for {subject}", time(limit))));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_pause_as_long_as_the_limit_ends_a_wait() {
        let with_pauses = async |seconds: &[u64]| {
            let wait = Wait::new("a test", Duration::from_secs(1), Duration::from_secs(10));
            let pauses =
                futures_util::stream::iter(seconds).then(|it| sleep(Duration::from_secs(*it)));
            wait.until(wait.track_progress(pauses).count()).await.map_err(|error| error.to_string())
        };
        assert_eq!(with_pauses(&[9, 9, 9]).await, Ok(3));
        let error = "no progress in 10.0s while waiting for a test";
        assert_eq!(with_pauses(&[9, 11]).await, Err(error.to_owned()));
    }
}
