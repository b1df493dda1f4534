//! The retry policy for downloads.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How long a download is retried after transient failures, counted from its last progress.
const RETRY_TIMEOUT: Duration = Duration::from_secs(64);
/// After a persistent failure, retries stop when the pause reaches this length, which
/// allows four attempts.
const PERSISTENT_PAUSE_LIMIT: Duration = Duration::from_secs(2);
/// The minimum rate in bytes a second. A slower transfer counts as stalled.
const SLOWEST_RATE: u64 = 1024;

pub fn is_progress(bytes: u64, time: Duration) -> bool {
    bytes > 0 && bytes as f64 >= time.as_secs_f64() * SLOWEST_RATE as f64
}

/// The kind of a retryable failure, which decides how long the download is retried.
#[derive(Clone, Copy)]
pub enum RetryKind {
    /// Waiting is unlikely to help: a refused connection, an unknown host, or a short file.
    Persistent,
    /// The server is busy or the connection is poor. The server may have said how long to wait.
    Transient(Option<Duration>),
}

/// Returns the pause before the next attempt, or `None` to give up. `failures` and `elapsed` count from
/// the last progress.
pub fn pause(kind: RetryKind, failures: u32, elapsed: Duration) -> Option<Duration> {
    let backoff = FIRST_PAUSE * 2u32.pow(failures.min(8) - 1);
    match kind {
        RetryKind::Persistent => (backoff < PERSISTENT_PAUSE_LIMIT).then_some(backoff),
        RetryKind::Transient(asked) => {
            let left = RETRY_TIMEOUT.checked_sub(elapsed)?;
            (asked.unwrap_or_default() <= left)
                .then(|| backoff.min(left).max(asked.unwrap_or_default()))
        }
    }
}

/// Parses a `Retry-After` header, which holds a number of seconds or a date.
pub fn retry_after(header: &str, now: jiff::Timestamp) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok();
    let until = |date: jiff::Timestamp| date.duration_since(now).try_into().unwrap_or_default();
    header.trim().parse().ok().map(Duration::from_secs).or_else(|| date().map(until))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the number of attempts and their total seconds, when each attempt takes `length` seconds.
    fn attempts(kind: RetryKind, length: u64) -> (u32, u64) {
        let (mut failures, mut elapsed) = (1, Duration::from_secs(length));
        while let Some(pause) = pause(kind, failures, elapsed + Duration::from_millis(1)) {
            (failures, elapsed) = (
                failures + 1,
                elapsed + pause + Duration::from_secs(length) + Duration::from_micros(1),
            );
        }
        (failures, elapsed.as_secs_f64().round() as u64)
    }

    #[test]
    fn a_busy_server_gets_a_minute_and_a_refused_connection_two_seconds() {
        let asking = |seconds| RetryKind::Transient(Some(Duration::from_secs(seconds)));
        assert_eq!(attempts(RetryKind::Persistent, 0), (4, 2));
        assert_eq!(attempts(RetryKind::Transient(None), 0), (10, 64));
        assert_eq!(attempts(RetryKind::Transient(None), 20), (4, 82));
        assert_eq!(attempts(asking(60), 0), (2, 60));
        assert_eq!(attempts(asking(3600), 0), (1, 0));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |header| {
            retry_after(header, "2015-10-21T07:28:00Z".parse().unwrap()).map(|it| it.as_secs())
        };
        let headers =
            ["5", "Wed, 21 Oct 2015 07:28:30 GMT", "Wed, 21 Oct 2015 07:00:00 GMT", "soon"];
        assert_eq!(headers.map(read), [Some(5), Some(30), Some(0), None]);
    }

    #[test]
    fn a_trickle_is_no_progress() {
        assert!(
            is_progress(400, Duration::from_millis(300))
                && is_progress(30_000, Duration::from_secs(20))
        );
        assert!(!is_progress(10, FIRST_PAUSE));
        assert!(!is_progress(0, Duration::ZERO) && !is_progress(2_000, Duration::from_secs(20)));
    }
}
