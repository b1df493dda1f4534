//! Runs commands in a running container. The error of a failed command quotes the end of its output.

use std::io::{Read, Write};
use std::pin::pin;
use std::sync::{Arc, Mutex};

use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, future};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::error::disk_full_error;
use super::timeout::{self, timed};
use super::{Container, Input, Output, Streams, pipe};
use crate::error::{Error, Result};
use crate::wait::Wait;

/// A dropped connection is indistinguishable from the end of a command's input and output. Commands
/// that transfer data therefore run under this script, which prints `END_MARK` after the command
/// succeeds.
const THEN_END_MARK: &str = r#""$@" && printf %s "$0""#;
/// Docker discards the output that is still unread two seconds after a command exits. This script
/// therefore keeps running after `END_MARK`, until botyard has read the mark and closed the input.
const THEN_END_MARK_AND_WAIT: &str =
    r#""$@" </dev/null && printf %s "$0" && { read -r line || true; }"#;
const END_MARK: &str = "botyard-end-of-output";

/// The last bytes that a command printed.
#[derive(Clone, Default)]
struct OutputTail(Arc<Mutex<Vec<u8>>>);

impl OutputTail {
    const BYTES: usize = 8192;
    const LINES: usize = 25;

    fn push(&self, bytes: &[u8]) {
        let mut buffer = self.0.lock().expect("no thread panics while holding the mutex");
        buffer.extend(&bytes[bytes.len().saturating_sub(Self::BYTES)..]);
        let excess = buffer.len().saturating_sub(Self::BYTES);
        buffer.drain(..excess);
    }

    fn has_end_mark(&self) -> bool {
        let buffer = self.0.lock().expect("no thread panics while holding the mutex");
        buffer.ends_with(END_MARK.as_bytes())
    }

    fn require_end_mark(&self) -> Result<()> {
        match self.has_end_mark() {
            true => Ok(()),
            false => Err(Error::environment("the connection to the container was cut off")),
        }
    }

    fn text(&self) -> String {
        let buffer = self.0.lock().expect("no thread panics while holding the mutex");
        crate::ui::quote_end(&buffer, Self::LINES)
    }
}

impl Container {
    /// Runs a command, and passes its output to `watch` as the output arrives.
    pub async fn exec(&self, command: &[String], watch: impl FnMut(&[u8])) -> Result<()> {
        self.finish_exec(self.start_exec(command, Input::None).await?, watch).await
    }

    pub async fn exec_as_root(&self, command: &[String]) -> Result<()> {
        self.finish_exec(self.start_exec_as(Some("0"), command, Input::None).await?, |_| {}).await
    }

    async fn finish_exec(
        &self,
        (id, Streams { output, .. }): (String, Streams),
        mut watch: impl FnMut(&[u8]),
    ) -> Result<()> {
        let (wait, tail) = (wait_for_command(), OutputTail::default());
        let receive =
            wait.track_progress(output).map_ok(Output::into_bytes).try_for_each(|bytes| {
                watch(&bytes);
                tail.push(&bytes);
                future::ok(())
            });
        wait.until(receive).await??;
        self.require_success(&id, &tail).await
    }

    /// Runs a command whose standard input is produced by `write`. `shell` is the command line of the
    /// container's POSIX shell.
    pub async fn exec_writing(
        &self,
        shell: &[&str],
        command: &[String],
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (id, Streams { mut input, output }) =
            self.start_exec(&under_script(shell, THEN_END_MARK, command), Input::Pipe).await?;
        let (wait, stdout, stderr) =
            (wait_for_command(), OutputTail::default(), OutputTail::default());
        let send = async |body: pipe::Body| {
            let mut body = wait.track_progress(body);
            let feed = async move {
                while let Some(bytes) = body.next().await {
                    input.write_all(&bytes).await?;
                }
                input.shutdown().await
            };
            let receive =
                standard_output(output, &stdout, &stderr).try_for_each(|_| future::ok(()));
            // A write error is ignored: if the command stopped reading, its exit status gives the
            // reason.
            let (_sent, received) = wait.until(async { tokio::join!(feed, receive) }).await?;
            received?;
            self.require_success(&id, &stderr).await.and_then(|()| stdout.require_end_mark())
        };
        pipe::sending(write, send).await
    }

    /// Runs a command, and passes its standard output to `read`. The output is followed by `END_MARK`,
    /// which `read` must tolerate.
    pub async fn exec_reading<T: Send + 'static>(
        &self,
        shell: &[&str],
        command: &[String],
        read: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let command = under_script(shell, THEN_END_MARK_AND_WAIT, command);
        let (id, Streams { mut input, output }) = self.start_exec(&command, Input::Pipe).await?;
        let (wait, stdout, stderr) =
            (wait_for_command(), OutputTail::default(), OutputTail::default());
        let mut bytes = pin!(wait.track_progress(standard_output(output, &stdout, &stderr)));
        let (sender, receiver) = mpsc::channel(1);
        let forward = async {
            // Moving the sender here ends the input of `read` when this block ends.
            let sender = sender;
            while let Some(bytes) = bytes.try_next().await? {
                if stdout.has_end_mark() {
                    // A shutdown error is ignored. If the connection dropped after the mark arrived,
                    // the later request for the exit status reports the failure.
                    let _ = input.shutdown().await;
                }
                if sender.send(bytes).await.is_err() {
                    return Ok(false);
                }
            }
            Ok::<_, Error>(true)
        };
        let received = pipe::receiving(pipe::body_of(receiver).map(Ok), read);
        let (has_ended, value) = wait.until(async { tokio::join!(forward, received) }).await?;
        // If `read` failed before the output ended, return its error. Otherwise check the command and
        // the connection first: truncated output also makes `read` fail, and the error of `read` would
        // then wrongly blame the data.
        if !has_ended? && value.is_err() {
            return value;
        }
        // A command whose connection dropped may never exit, so check the mark before waiting for the
        // status. Skip that check if standard error has any text, because the command has then probably
        // failed, and its own error is more useful.
        if stderr.text().is_empty() {
            stdout.require_end_mark()?;
        }
        self.require_success(&id, &stderr).await?;
        stdout.require_end_mark().and(value)
    }

    /// Starts a command for the user to interact with. Unlike a container's main process, an exec
    /// does not go through the image's entry point, which sets the personality. So this function adds
    /// the entry point itself.
    pub async fn exec_attached(
        &self,
        command: &[String],
        input: Input,
    ) -> Result<(Exec<'_>, Streams)> {
        let config = timed(self.engine.docker.inspect_container(&self.id, None)).await?.config;
        let entry_point = config.and_then(|config| config.entrypoint).unwrap_or_default();
        let (id, streams) = self.start_exec(&[&entry_point, command].concat(), input).await?;
        Ok((Exec { container: self, id }, streams))
    }

    async fn start_exec(&self, command: &[String], input: Input) -> Result<(String, Streams)> {
        self.start_exec_as(None, command, input).await
    }

    /// Starts a command as `user`, or by default as the container's user.
    async fn start_exec_as(
        &self,
        user: Option<&str>,
        command: &[String],
        input: Input,
    ) -> Result<(String, Streams)> {
        let tty = input == Input::Terminal;
        let config = ExecConfig {
            user: user.map(String::from),
            cmd: Some(command.to_vec()),
            tty: Some(tty),
            attach_stdin: Some(input != Input::None),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = timed(self.engine.docker.create_exec(&self.id, config)).await?.id;
        match timed(
            self.engine
                .docker
                .start_exec(&id, Some(StartExecOptions { tty, ..Default::default() })),
        )
        .await?
        {
            StartExecResults::Attached { output, input } => {
                let output = output.map_ok(Output::from).map_err(Error::from).boxed();
                Ok((id, Streams { input, output }))
            }
            StartExecResults::Detached => {
                Err(Error::environment("the engine did not attach to the command's streams"))
            }
        }
    }

    async fn exit_status(&self, id: &str) -> Result<i64> {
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
        Ok(timed(status).await?)
    }

    async fn require_success(&self, id: &str, tail: &OutputTail) -> Result<()> {
        let status = self.exit_status(id).await?;
        if status == 0 {
            return Ok(());
        }
        let message = format!("exit status {status}\n{}", tail.text());
        Err(disk_full_error(&message).unwrap_or_else(|| Error::work(message)))
    }
}

/// A command that is running in a container, attached to the user.
pub struct Exec<'a> {
    container: &'a Container,
    id: String,
}

impl Exec<'_> {
    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let options = ResizeExecOptions { w: columns.into(), h: rows.into() };
        Ok(timed(self.container.engine.docker.resize_exec(&self.id, options)).await?)
    }

    /// Returns the exit status. Call this after the output has ended.
    pub async fn wait(&self) -> Result<i64> {
        self.container.exit_status(&self.id).await
    }
}

fn wait_for_command() -> Wait {
    timeout::for_long_operation("a command in the container")
}

fn under_script(shell: &[&str], script: &str, command: &[String]) -> Vec<String> {
    let start = shell.iter().copied().chain(["-c", script, END_MARK]);
    start.map(String::from).chain(command.iter().cloned()).collect()
}

/// Returns the standard output alone, and records the tails of both streams.
fn standard_output(
    output: BoxStream<'static, Result<Output>>,
    stdout: &OutputTail,
    stderr: &OutputTail,
) -> impl Stream<Item = Result<Bytes>> + use<> {
    let (stdout, stderr) = (stdout.clone(), stderr.clone());
    output.try_filter_map(move |output| {
        future::ok(match output {
            Output::Standard(bytes) => {
                stdout.push(&bytes);
                Some(bytes)
            }
            Output::Error(bytes) => {
                stderr.push(&bytes);
                None
            }
        })
    })
}
