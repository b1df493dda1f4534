//! Reads a container's output from the engine's log.

use bollard::query_parameters as query;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::Container;
use super::timeout::timed_stream;
use crate::error::{Error, Result};

/// One log entry: a line including its newline, or part of a long line.
pub struct LogChunk {
    pub time: Timestamp,
    pub bytes: Bytes,
}

pub struct LogLine {
    pub time: Timestamp,
    pub text: String,
}

impl Container {
    /// Streams the `last` entries of the log, or all entries for `None`. With `follow`, the stream
    /// continues until the container stops.
    pub fn output(
        &self,
        last: Option<usize>,
        follow: bool,
    ) -> impl Stream<Item = Result<LogChunk>> + use<> {
        let options = query::LogsOptions {
            follow,
            stdout: true,
            stderr: true,
            timestamps: true,
            tail: last.map_or("all".to_owned(), |lines| lines.to_string()),
            ..Default::default()
        };
        let entries = self.engine.docker.logs(&self.id, Some(options));
        let entries = if follow { entries.boxed() } else { timed_stream(entries).boxed() };
        entries.map_err(Error::from).map_ok(|output| {
            let mut bytes = output.into_bytes();
            let stamp =
                bytes.split_to(bytes.iter().position(|byte| *byte == b' ').map_or(0, |at| at + 1));
            LogChunk {
                time: String::from_utf8_lossy(&stamp).trim().parse().unwrap_or_default(),
                bytes,
            }
        })
    }

    /// Streams the same entries as `output`, decoded as text and without trailing whitespace.
    pub fn log(
        &self,
        last: Option<usize>,
        follow: bool,
    ) -> impl Stream<Item = Result<LogLine>> + use<> {
        self.output(last, follow).map_ok(|LogChunk { time, bytes }| LogLine {
            time,
            text: String::from_utf8_lossy(&bytes).trim_end().to_owned(),
        })
    }
}
