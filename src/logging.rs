//! The diagnostic log. `BOTYARD_LOG` sends the log to standard error, and an upgrade keeps a copy in a
//! file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tracing::Metadata;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::error::{Doing, Error, Result};
use crate::{redact, ui};

/// The target of events that repeat while botyard waits. The log file omits these events, because an
/// upgrade can wait for hours.
pub const POLLING: &str = "botyard::polling";

static FILE: Mutex<Option<Arc<File>>> = Mutex::new(None);

fn log_file() -> Option<Arc<File>> {
    FILE.lock().expect("nothing panics while it holds the mutex").clone()
}

pub fn start() -> Result<()> {
    let level = level_of_terminal()?;
    let is_own = |event: &Metadata| event.target().starts_with("botyard");
    // Skip the messages from `ui::say`, which the terminal has already shown.
    let terminal = fmt::layer().with_writer(|| Sink::Terminal).with_filter(dynamic_filter_fn(
        move |event, _| {
            is_own(event) && event.target() != ui::LOG_TARGET && *event.level() <= level
        },
    ));
    let file =
        fmt::layer().with_writer(|| Sink::File).with_filter(dynamic_filter_fn(move |event, _| {
            is_own(event) && event.target() != POLLING && log_file().is_some()
        }));
    tracing_subscriber::registry().with(terminal).with(file).init();
    Ok(())
}

/// Writes every later event and message to this file as well.
pub fn keep_in(path: &Path) -> Result<()> {
    let create = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        File::create(path)
    };
    let file = create().doing(format_args!("create {}", path.display()))?;
    *FILE.lock().expect("nothing panics while it holds the mutex") = Some(file.into());
    Ok(())
}

fn level_of_terminal() -> Result<LevelFilter> {
    match std::env::var("BOTYARD_LOG").unwrap_or_default().trim() {
        "" => Ok(LevelFilter::OFF),
        word => word.parse().map_err(|_| {
            Error::input(format!("BOTYARD_LOG is `{word}`, which is not a log level"))
                .hint("set BOTYARD_LOG to `debug`, `info` or `off`")
        }),
    }
}

/// The formatter writes each event in one call, so a credential is never split between two writes.
enum Sink {
    Terminal,
    File,
}

impl Write for Sink {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        match (self, log_file()) {
            (Self::Terminal, _) => ui::print(text.trim_end()),
            (Self::File, Some(mut file)) => file.write_all(redact::masked(text).as_bytes())?,
            (Self::File, None) => {}
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
