//! Follows a running script: keeps its log, reads its markers, and stops it when it must stop.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use super::progress::Progress;
use crate::engine::{Container, Input, Output, Streams};
use crate::error::{Doing, Result};
use crate::pipeline::Reader;
use crate::record::Ending;

/// Seconds between SIGTERM and SIGKILL.
const GRACE: i32 = 3;

pub struct Watcher {
    pub log: File,
    pub reader: Reader,
    pub progress: Progress,
    pub clock: Instant,
    pub silence: Duration,
}

impl Watcher {
    pub async fn watch(
        &mut self,
        container: &Container,
        input: &str,
        interrupt: &CancellationToken,
    ) -> Result<Ending> {
        let (mut streams, silence) = (container.start(Input::Pipe).await?, self.silence);
        // If the container does not take it, its output and its status say why.
        streams.input.write_all(input.as_bytes()).await.ok();
        streams.input.shutdown().await.ok();
        let stopped = loop {
            let next = tokio::time::timeout(silence, self.pass_on(&mut streams));
            match interrupt.run_until_cancelled(next).await {
                None => break Ending::Interrupted,
                Some(Err(_elapsed)) => break Ending::Silent { seconds: silence.as_secs() },
                Some(Ok(more)) if !more.clone()? => return ending_of(container).await,
                Some(Ok(_)) if self.reader.must_stop => break Ending::Halted,
                Some(Ok(_)) => {}
            }
        };
        // A container cannot stop while its output has nowhere to go.
        let drain = async {
            while self.pass_on(&mut streams).await? {}
            Ok(())
        };
        tokio::try_join!(container.stop(GRACE), drain)?;
        Ok(stopped)
    }

    /// False at the end of the output.
    async fn pass_on(&mut self, streams: &mut Streams) -> Result<bool> {
        let Some(bytes) = streams.output.try_next().await?.map(Output::into_bytes) else {
            return Ok(false);
        };
        self.log.write_all(&bytes).doing("write the log")?;
        self.reader.feed(&bytes, self.clock.elapsed().as_secs_f64());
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
