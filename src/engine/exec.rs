//! Commands in a running container. One that fails is an error that quotes its last words.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::{StreamExt, TryStreamExt, future};
use tokio::io::AsyncWriteExt;

use super::{Container, Output, Streams, full_disk, pipe};
use crate::error::{Error, Result};

/// The end of what a command printed.
#[derive(Clone, Default)]
struct LastWords(Arc<Mutex<Vec<u8>>>);

impl LastWords {
    const BYTES: usize = 8192;
    const LINES: usize = 25;

    fn hear(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().expect("nothing panics while it holds the lock");
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(Self::BYTES);
        kept.drain(..excess);
    }

    fn text(&self) -> String {
        let kept = self.0.lock().expect("nothing panics while it holds the lock");
        crate::ui::quote_end(&kept, Self::LINES)
    }
}

impl Container {
    /// Runs a command, and shows `watch` its output as it comes.
    pub async fn exec(&self, command: &[String], mut watch: impl FnMut(&[u8])) -> Result<()> {
        let (id, Streams { mut output, .. }) = self.begin(command, false).await?;
        let last = LastWords::default();
        while let Some(bytes) = output.try_next().await?.map(Output::into_bytes) {
            watch(&bytes);
            last.hear(&bytes);
        }
        self.judge(&id, &last).await
    }

    /// Runs a command on the input that `write` makes.
    pub async fn exec_writing(
        &self,
        command: &[String],
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (id, Streams { mut input, output }) = self.begin(command, true).await?;
        let last = LastWords::default();
        let send = async |mut body: pipe::Body| {
            let feed = async move {
                while let Some(bytes) = body.next().await {
                    input.write_all(&bytes).await?;
                }
                input.shutdown().await
            };
            let listen = output.try_for_each(|output| {
                last.hear(&output.into_bytes());
                future::ok(())
            });
            // If the command stopped reading, its status says why.
            let (_fed, heard) = tokio::join!(feed, listen);
            heard.and(self.judge(&id, &last).await)
        };
        pipe::sending(write, send).await
    }

    /// Runs a command, and gives `read` its standard output.
    pub async fn exec_reading<T: Send + 'static>(
        &self,
        command: &[String],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (id, Streams { output, .. }) = self.begin(command, false).await?;
        let last = LastWords::default();
        let listener = last.clone();
        let bytes = output.map_err(io::Error::from).try_filter_map(move |output| {
            future::ok(match output {
                Output::Standard(bytes) => Some(bytes),
                Output::Error(bytes) => {
                    listener.hear(&bytes);
                    None
                }
            })
        });
        let value = pipe::receiving(bytes, read).await?;
        self.judge(&id, &last).await.map(|()| value)
    }

    async fn begin(&self, command: &[String], has_input: bool) -> Result<(String, Streams)> {
        let config = ExecConfig {
            cmd: Some(command.to_vec()),
            attach_stdin: Some(has_input),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = self.engine.docker.create_exec(&self.id, config).await?.id;
        match self.engine.docker.start_exec(&id, None).await? {
            StartExecResults::Attached { output, input } => {
                let output = output.map_ok(Output::from).map_err(Error::from).boxed();
                Ok((id, Streams { input, output }))
            }
            StartExecResults::Detached => Err(Error::environment("the engine did not attach")),
        }
    }

    async fn judge(&self, id: &str, last: &LastWords) -> Result<()> {
        let status = loop {
            // The streams can close a moment before the engine has the status.
            let state = self.engine.docker.inspect_exec(id).await?;
            match state.exit_code {
                Some(status) if state.running != Some(true) => break status,
                _ => tokio::time::sleep(std::time::Duration::from_millis(5)).await,
            }
        };
        if status == 0 {
            return Ok(());
        }
        let message = format!("exit status {status}\n{}", last.text());
        Err(full_disk(&message).unwrap_or_else(|| Error::work(message)))
    }
}
