//! Follows a running script: keeps its log, reads its markers, and stops it when it must stop.
//!
//! On this machine the output comes straight from the container. On another, the engine keeps it, so it
//! can be read again after a dropped connection, and with the times at which it was printed.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::engine::{Container, Found, Input, Life, Piece, Streams};
use crate::error::{Doing, Error, Result};
use crate::pipeline::Reader;
use crate::record::Ending;

/// Seconds between SIGTERM and SIGKILL.
const GRACE: i32 = 3;

/// Output, each part with its seconds from the start.
type Feed = BoxStream<'static, Result<(Bytes, f64)>>;

pub struct Watcher {
    pub reader: Reader,
    log: File,
    /// How many bytes that has.
    written: usize,
    progress: Progress,
    silence: Duration,
    clock: Instant,
    /// By the engine's clock.
    lasted: Option<f64>,
}

impl Watcher {
    pub fn new(log: File, progress: Progress, silence: Duration) -> Self {
        let (reader, clock) = (Reader::new(), Instant::now());
        Self { reader, log, written: 0, progress, silence, clock, lasted: None }
    }

    pub fn seconds(&self) -> f64 {
        self.lasted.unwrap_or_else(|| self.clock.elapsed().as_secs_f64())
    }

    pub async fn watch(
        &mut self,
        container: &Container,
        input: &str,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let is_kept = container.engine.link.is_remote();
        let Streams { input: mut sink, output } = match is_kept {
            true => container.start_unheard().await?,
            false => container.start(Input::Pipe).await?,
        };
        // If the container does not take it, its output and its status say why.
        sink.write_all(input.as_bytes()).await.ok();
        sink.shutdown().await.ok();
        if is_kept {
            return self.follow(container, interrupt).await;
        }
        let clock = self.clock;
        let feed = output.map_ok(move |it| (it.into_bytes(), clock.elapsed().as_secs_f64()));
        self.read(container, feed.boxed(), interrupt).await
    }

    /// For a container whose output is kept.
    pub async fn follow(
        &mut self,
        container: &Container,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let mut stopped = None;
        let follow = async || self.follow_once(container, &mut stopped, interrupt).await;
        container.engine.link.persist(interrupt, follow).await
    }

    /// The engine may end a feed before the last words, so what counts is one that began after the end.
    async fn follow_once(
        &mut self,
        container: &Container,
        stopped: &mut Option<Ending>,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        loop {
            let found = container.engine.find(&container.id).await?;
            let Found { life, started, ended, .. } =
                found.ok_or_else(|| Error::environment("its container has been removed"))?;
            let mut feed = self.unread(container, started, life == Life::Running);
            if life != Life::Running {
                while self.pass_on(&mut feed).await? {}
                self.lasted = Some(ended.duration_since(started).as_secs_f64());
                return match stopped.take() {
                    Some(ending) => Ok(ending),
                    None if self.reader.must_stop => Ok(Ending::Halted),
                    None => ending_of(container).await,
                };
            }
            if let Some(ending) = self.read_until_stop(&mut feed, interrupt).await? {
                *stopped = Some(ending);
                drop(feed);
                container.stop(GRACE).await?;
            }
        }
    }

    fn unread(&self, container: &Container, started: Timestamp, follow: bool) -> Feed {
        let mut known = self.written;
        let rest = move |Piece { time, mut bytes }| {
            known -= bytes.split_to(known.min(bytes.len())).len();
            (bytes, time.duration_since(started).as_secs_f64().max(0.0))
        };
        container.output(None, follow).map_ok(rest).boxed()
    }

    async fn read(
        &mut self,
        container: &Container,
        mut feed: Feed,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let Some(stopped) = self.read_until_stop(&mut feed, interrupt).await? else {
            return ending_of(container).await;
        };
        // A container cannot stop while its output has nowhere to go.
        let drain = async {
            while self.pass_on(&mut feed).await? {}
            Ok(())
        };
        tokio::try_join!(container.stop(GRACE), drain)?;
        Ok(stopped)
    }

    /// Why the container must be stopped. None if its output has ended first.
    async fn read_until_stop(
        &mut self,
        feed: &mut Feed,
        interrupt: &CancellationToken,
    ) -> Result<Option<Ending>> {
        let silence = self.silence;
        loop {
            let next = tokio::time::timeout(silence, self.pass_on(feed));
            return Ok(Some(match interrupt.run_until_cancelled(next).await {
                None => Ending::Interrupted,
                Some(Err(_elapsed)) => Ending::Silent { seconds: silence.as_secs() },
                Some(Ok(more)) if !more.clone()? => return Ok(None),
                Some(Ok(_)) if self.reader.must_stop => Ending::Halted,
                Some(Ok(_)) => continue,
            }));
        }
    }

    /// False at the end of the output.
    async fn pass_on(&mut self, feed: &mut Feed) -> Result<bool> {
        let Some((bytes, seconds)) = feed.try_next().await? else { return Ok(false) };
        self.log.write_all(&bytes).doing("write the log")?;
        self.written += bytes.len();
        self.reader.feed(&bytes, seconds);
        self.progress.update(&self.reader, &bytes);
        Ok(true)
    }
}

async fn ending_of(container: &Container) -> Result<Ending> {
    Ok(match container.wait().await? {
        0 => Ending::CLEAN,
        _ if container.ran_out_of_memory().await? => Ending::OutOfMemory,
        status => Ending::Exited { status },
    })
}
