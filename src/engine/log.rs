//! What the engine has kept of a container's output.

use bollard::query_parameters as query;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::Container;
use super::timeout::flowing;
use crate::error::{Error, Result};

/// A line with its end, or a part of a long one.
pub struct Piece {
    pub time: Timestamp,
    pub bytes: Bytes,
}

pub struct LogLine {
    pub time: Timestamp,
    pub text: String,
}

impl Container {
    /// The last pieces, or all of them; and with `follow`, those to come until it stops.
    pub fn output(
        &self,
        last: Option<usize>,
        follow: bool,
    ) -> impl Stream<Item = Result<Piece>> + use<> {
        let options = query::LogsOptions {
            follow,
            stdout: true,
            stderr: true,
            timestamps: true,
            tail: last.map_or("all".to_owned(), |lines| lines.to_string()),
            ..Default::default()
        };
        let pieces = self.engine.docker.logs(&self.id, Some(options));
        let pieces = if follow { pieces.boxed() } else { flowing(pieces).boxed() };
        pieces.map_err(Error::from).map_ok(|output| {
            let mut bytes = output.into_bytes();
            let stamp =
                bytes.split_to(bytes.iter().position(|byte| *byte == b' ').map_or(0, |at| at + 1));
            Piece {
                time: String::from_utf8_lossy(&stamp).trim().parse().unwrap_or_default(),
                bytes,
            }
        })
    }

    /// That as text.
    pub fn log(
        &self,
        last: Option<usize>,
        follow: bool,
    ) -> impl Stream<Item = Result<LogLine>> + use<> {
        self.output(last, follow).map_ok(|Piece { time, bytes }| LogLine {
            time,
            text: String::from_utf8_lossy(&bytes).trim_end().to_owned(),
        })
    }
}
