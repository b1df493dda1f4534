//! Commands in a running container. One that fails is an error that quotes its last words.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, future};
use tokio::io::AsyncWriteExt;

use super::timeout::{self, answer};
use super::{Container, Output, Streams, full_disk, pipe};
use crate::error::{Error, Result};
use crate::wait::Wait;

/// A connection that is cut looks like the end of a command's input and output. So a command that
/// carries data runs under this script, whose last words show that the connection has lasted.
const THEN_END_MARK: &str = r#""$@" && printf %s "$0""#;
const END_MARK: &str = "botyard-end-of-output";

/// The end of what a command printed.
#[derive(Clone, Default)]
struct LastWords(Arc<Mutex<Vec<u8>>>);

impl LastWords {
    const BYTES: usize = 8192;
    const LINES: usize = 25;

    fn hear(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().expect("nothing panics while it holds the lock");
        kept.extend(&bytes[bytes.len().saturating_sub(Self::BYTES)..]);
        let excess = kept.len().saturating_sub(Self::BYTES);
        kept.drain(..excess);
    }

    fn require_end_mark(&self) -> Result<()> {
        let kept = self.0.lock().expect("nothing panics while it holds the lock");
        match kept.ends_with(END_MARK.as_bytes()) {
            true => Ok(()),
            false => Err(Error::environment("the connection to the container was cut off")),
        }
    }

    fn text(&self) -> String {
        let kept = self.0.lock().expect("nothing panics while it holds the lock");
        crate::ui::quote_end(&kept, Self::LINES)
    }
}

impl Container {
    /// Runs a command, and shows `watch` its output as it comes.
    pub async fn exec(&self, command: &[String], mut watch: impl FnMut(&[u8])) -> Result<()> {
        let (id, Streams { output, .. }) = self.begin(command, false).await?;
        let (wait, last) = (wait_for_command(), LastWords::default());
        let listen = wait.following(output).map_ok(Output::into_bytes).try_for_each(|bytes| {
            watch(&bytes);
            last.hear(&bytes);
            future::ok(())
        });
        wait.until(listen).await??;
        self.judge(&id, &last).await
    }

    /// Runs a command on the input that `write` makes. `shell` starts the container's POSIX shell.
    pub async fn exec_writing(
        &self,
        shell: &[&str],
        command: &[String],
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (id, Streams { mut input, output }) =
            self.begin(&with_end_mark(shell, command), true).await?;
        let (wait, printed, complaints) =
            (wait_for_command(), LastWords::default(), LastWords::default());
        let send = async |body: pipe::Body| {
            let mut body = wait.following(body);
            let feed = async move {
                while let Some(bytes) = body.next().await {
                    input.write_all(&bytes).await?;
                }
                input.shutdown().await
            };
            let listen =
                standard_output(output, &printed, &complaints).try_for_each(|_| future::ok(()));
            // If the command stopped reading, its status says why.
            let (_fed, heard) = wait.until(async { tokio::join!(feed, listen) }).await?;
            heard?;
            self.judge(&id, &complaints).await.and_then(|()| printed.require_end_mark())
        };
        pipe::sending(write, send).await
    }

    /// Runs a command, and gives `read` its standard output, which has a few more bytes after its end.
    pub async fn exec_reading<T: Send + 'static>(
        &self,
        shell: &[&str],
        command: &[String],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (id, Streams { output, .. }) =
            self.begin(&with_end_mark(shell, command), false).await?;
        let (wait, printed, complaints) =
            (wait_for_command(), LastWords::default(), LastWords::default());
        let bytes = wait.following(standard_output(output, &printed, &complaints));
        let value = wait.until(pipe::receiving(bytes.map_err(io::Error::from), read)).await??;
        // A command whose output has been cut off may never end, and one that has failed says why.
        if complaints.text().is_empty() {
            printed.require_end_mark()?;
        }
        self.judge(&id, &complaints).await?;
        printed.require_end_mark().map(|()| value)
    }

    async fn begin(&self, command: &[String], has_input: bool) -> Result<(String, Streams)> {
        let config = ExecConfig {
            cmd: Some(command.to_vec()),
            attach_stdin: Some(has_input),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = answer(self.engine.docker.create_exec(&self.id, config)).await?.id;
        match answer(self.engine.docker.start_exec(&id, None)).await? {
            StartExecResults::Attached { output, input } => {
                let output = output.map_ok(Output::from).map_err(Error::from).boxed();
                Ok((id, Streams { input, output }))
            }
            StartExecResults::Detached => Err(Error::environment("the engine did not attach")),
        }
    }

    async fn judge(&self, id: &str, last: &LastWords) -> Result<()> {
        let status = async {
            // The streams can close a moment before the engine has the status.
            loop {
                let state = self.engine.docker.inspect_exec(id).await?;
                match state.exit_code {
                    Some(status) if state.running != Some(true) => return Ok(status),
                    _ => tokio::time::sleep(std::time::Duration::from_millis(5)).await,
                }
            }
        };
        let status = answer(status).await?;
        if status == 0 {
            return Ok(());
        }
        let message = format!("exit status {status}\n{}", last.text());
        Err(full_disk(&message).unwrap_or_else(|| Error::work(message)))
    }
}

fn wait_for_command() -> Wait {
    timeout::for_work("a command in the container")
}

fn with_end_mark(shell: &[&str], command: &[String]) -> Vec<String> {
    let start = shell.iter().chain(&["-c", THEN_END_MARK, END_MARK]);
    start.map(ToString::to_string).chain(command.iter().cloned()).collect()
}

/// Keeps the end of each of the two streams.
fn standard_output(
    output: BoxStream<'static, Result<Output>>,
    printed: &LastWords,
    complaints: &LastWords,
) -> impl Stream<Item = Result<Bytes>> + use<> {
    let (printed, complaints) = (printed.clone(), complaints.clone());
    output.try_filter_map(move |output| {
        future::ok(match output {
            Output::Standard(bytes) => {
                printed.hear(&bytes);
                Some(bytes)
            }
            Output::Error(bytes) => {
                complaints.hear(&bytes);
                None
            }
        })
    })
}
