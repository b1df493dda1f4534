//! Follows a running script: writes its log, reads its markers, and stops it on a timeout, an
//! interrupt or a halt marker.
//!
//! A local container's output is read directly. On another host the engine logs the output with
//! timestamps, so botyard can read the output again after a dropped connection.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::progress::ProgressDisplay;
use crate::engine::{Container, ContainerInfo, ContainerState, Input, LogChunk, Streams};
use crate::error::{Doing, Error, Result};
use crate::pipeline::Reader;
use crate::record::Ending;
use crate::redact::StreamMask;
use crate::store::{Digest, Hashing};
use crate::wait::Wait;

/// Seconds between SIGTERM and SIGKILL.
const STOP_GRACE_SECONDS: i32 = 3;
/// A working engine takes less than this to start or end a container's streams.
const STREAM_TIMEOUT: Duration = Duration::from_secs(30);

/// Chunks of output, each with its time in seconds from the container's start.
type OutputStream = BoxStream<'static, Result<(Bytes, f64)>>;

pub struct Watcher {
    pub reader: Reader,
    /// Whether the engine reports that a process was killed for lack of memory.
    pub is_out_of_memory: bool,
    log: File,
    /// The digest and size of the output so far, before masking.
    received: Hashing<()>,
    mask: StreamMask,
    progress: ProgressDisplay,
    silence_timeout: Duration,
    clock: Instant,
    /// The run's duration by the engine's clock. Only a run on another host has this.
    engine_seconds: Option<f64>,
}

impl Watcher {
    pub fn new(log: File, progress: ProgressDisplay, silence_timeout: Duration) -> Self {
        let (reader, clock) = (Reader::new(), Instant::now());
        let (received, mask) = (Hashing::new(()), StreamMask::default());
        Self {
            reader,
            is_out_of_memory: false,
            log,
            received,
            mask,
            progress,
            silence_timeout,
            clock,
            engine_seconds: None,
        }
    }

    pub fn output_digest(&self) -> Digest {
        self.received.digest()
    }

    /// Writes the last line, if that line had no newline, and syncs the log.
    pub fn close_log(&mut self) -> Result<()> {
        let rest = self.mask.finish();
        self.show(&rest)?;
        self.log.sync_data().doing("write the log")
    }

    pub fn seconds(&self) -> f64 {
        self.engine_seconds.unwrap_or_else(|| self.clock.elapsed().as_secs_f64())
    }

    pub async fn watch(
        &mut self,
        container: &Container,
        input: &str,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let is_remote = container.engine.link.is_remote();
        let Streams { input: mut sink, output } = match is_remote {
            true => container.start_input_only().await?,
            false => container.start(Input::Pipe).await?,
        };
        // A write error is ignored, because the container's output and exit status explain it better.
        let send = async { sink.write_all(input.as_bytes()).await.and(sink.shutdown().await) };
        Wait::new(
            "the container to take its script",
            STREAM_TIMEOUT,
            self.silence_timeout.max(STREAM_TIMEOUT),
        )
        .until(send)
        .await?
        .ok();
        if is_remote {
            return self.follow(container, interrupt).await;
        }
        let clock = self.clock;
        let feed = output.map_ok(move |it| (it.into_bytes(), clock.elapsed().as_secs_f64()));
        let ending = self.read(container, feed.boxed(), interrupt).await?;
        self.is_out_of_memory = container.ran_out_of_memory().await?;
        Ok(ending)
    }

    /// Reads a container's output from the engine's log, and reconnects if the connection drops.
    pub async fn follow(
        &mut self,
        container: &Container,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let mut stopped = None;
        let follow = async || self.follow_once(container, &mut stopped, interrupt).await;
        container.engine.link.retry_on_disconnect(interrupt, follow).await
    }

    /// When botyard follows a log, the engine may close the stream before it has sent the last lines.
    /// So the output is complete only after a read that began when the container had already exited.
    async fn follow_once(
        &mut self,
        container: &Container,
        stopped: &mut Option<Ending>,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        loop {
            let found = container.engine.find(&container.id).await?;
            let ContainerInfo { state, started, ended, .. } =
                found.ok_or_else(|| Error::environment("the run's container has been removed"))?;
            let mut feed = self.unread_output(container, started, state == ContainerState::Running);
            if state != ContainerState::Running {
                while self.read_chunk(&mut feed).await? {}
                self.engine_seconds = Some(ended.duration_since(started).as_secs_f64());
                self.is_out_of_memory = container.ran_out_of_memory().await?;
                return match stopped.take() {
                    Some(ending) => Ok(ending),
                    None if self.reader.must_stop => Ok(Ending::Halted),
                    None => ending_of(container).await,
                };
            }
            if let Some(ending) = self.read_until_stop(&mut feed, interrupt).await? {
                *stopped = Some(ending);
                drop(feed);
                container.stop(STOP_GRACE_SECONDS).await?;
            }
        }
    }

    fn unread_output(
        &self,
        container: &Container,
        started: Timestamp,
        follow: bool,
    ) -> OutputStream {
        let mut known = self.received.size() as usize;
        let rest = move |LogChunk { time, mut bytes }| {
            known -= bytes.split_to(known.min(bytes.len())).len();
            (bytes, time.duration_since(started).as_secs_f64().max(0.0))
        };
        container.output(None, follow).map_ok(rest).boxed()
    }

    async fn read(
        &mut self,
        container: &Container,
        mut feed: OutputStream,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let Some(stopped) = self.read_until_stop(&mut feed, interrupt).await? else {
            return ending_of(container).await;
        };
        // The output is read while the container stops, because a container cannot stop while it is
        // blocked on writing its output.
        let drain = async {
            while self.read_chunk(&mut feed).await? {}
            Ok(())
        };
        let wait = Wait::new("the container to stop", STREAM_TIMEOUT, 10 * STREAM_TIMEOUT);
        wait.until(async { tokio::try_join!(container.stop(STOP_GRACE_SECONDS), drain) }).await??;
        Ok(stopped)
    }

    /// Returns the reason to stop the container, or `None` if the output ends first.
    async fn read_until_stop(
        &mut self,
        feed: &mut OutputStream,
        interrupt: &CancellationToken,
    ) -> Result<Option<Ending>> {
        let silence_timeout = self.silence_timeout;
        let wait = Wait::new(
            "the script's output",
            (silence_timeout / 4).max(STREAM_TIMEOUT).min(silence_timeout),
            silence_timeout,
        );
        loop {
            let next = wait.until(self.read_chunk(feed));
            return Ok(Some(match interrupt.run_until_cancelled(next).await {
                None => Ending::Interrupted,
                Some(Err(_elapsed)) => Ending::Silent { seconds: silence_timeout.as_secs() },
                Some(Ok(more)) if !more.clone()? => return Ok(None),
                Some(Ok(_)) if self.reader.must_stop => Ending::Halted,
                Some(Ok(_)) => continue,
            }));
        }
    }

    /// Returns false at the end of the output.
    async fn read_chunk(&mut self, feed: &mut OutputStream) -> Result<bool> {
        let Some((bytes, seconds)) = feed.try_next().await? else { return Ok(false) };
        self.received.measure(&bytes);
        self.reader.feed(&bytes, seconds);
        let masked = self.mask.feed(&bytes);
        self.show(&masked).map(|()| true)
    }

    fn show(&mut self, output: &[u8]) -> Result<()> {
        self.progress.update(&self.reader, output);
        self.log.write_all(output).doing("write the log")
    }
}

/// Waits for the exit status after the output has ended. If the container is still running, the
/// connection was lost.
async fn ending_of(container: &Container) -> Result<Ending> {
    match tokio::time::timeout(STREAM_TIMEOUT, container.wait()).await {
        Ok(status) => Ok(Ending::Exited { status: status? }),
        Err(_)
            if container
                .engine
                .find(&container.id)
                .await?
                .is_some_and(|it| it.state == ContainerState::Running) =>
        {
            Err(Error::environment("the container's output was cut off, so the run has no verdict"))
        }
        Err(_) => Ok(Ending::Exited { status: container.wait().await? }),
    }
}
