//! A shell, or one command, in a worker's container.

use std::io::{self, IsTerminal, Write};

use crossterm::terminal;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use super::container::remove_container;
use super::interrupt::listen_for_interrupt;
use super::{Job, secrets};
use crate::engine::{Container, ContainerSpec, Input, Output, Streams};
use crate::error::{Error, Result};
use crate::worker::{self, Worker};

/// The status of a program that SIGPIPE has ended.
const BROKEN_PIPE: i64 = 128 + 13;

impl Job<'_> {
    pub fn shell_container(&self, worker: &Worker, command: &[String]) -> Result<ContainerSpec> {
        let mut spec = self.container(worker)?;
        spec.command = secrets::with_variables(&self.deliveries(), or_bash(command));
        if worker.gpu.is_some() {
            // A run on a GPU installs a wrapper for `ccache`, and CMake may have cached the wrapper's
            // path in the build tree. So the shell's container needs the wrapper too.
            let script = format!(r#"{}exec "$@""#, worker::SHARE_COMPILATIONS);
            spec.command.splice(..0, ["/bin/sh", "-c", &script, "sh"].map(String::from));
        }
        spec.input = input();
        spec.env.extend(terminal_type().map(|it| ("TERM".to_owned(), it)));
        Ok(spec)
    }

    /// Uses the first worker whose device is free. Returns the command's exit status.
    pub async fn shell(&self, workers: &[Worker], command: &[String]) -> Result<i64> {
        let interrupt = listen_for_interrupt()?;
        let container =
            worker::claim_any(self.engine, workers, |worker| self.shell_container(worker, command))
                .await?;
        let session = async {
            // The workers of one run differ only in their devices and shares.
            self.send_inputs(&container, &workers[0], super::SourceUpload::Whole).await?;
            self.send_scripts(&container).await?;
            let streams = container.start(input()).await?;
            let resize = async |columns, rows| container.resize(columns, rows).await;
            if attach(streams, resize).await? { container.wait().await } else { Ok(BROKEN_PIPE) }
        };
        let status = interrupt.run_until_cancelled(session).await;
        remove_container(&container).await;
        status.unwrap_or_else(|| Err(Error::work("interrupted")))
    }
}

/// Runs a command in a container that is already running, with the secret variables that the container
/// has. `environment` is a wrapper command that sets the other variables, and is put in front of
/// `command`.
pub async fn enter(container: &Container, environment: &[&str], command: &[String]) -> Result<i64> {
    let mut words = Vec::from_iter(environment.iter().map(ToString::to_string));
    words.extend(
        terminal_type().into_iter().flat_map(|it| ["env".to_owned(), format!("TERM={it}")]),
    );
    words.extend(secrets::with_any_variables(or_bash(command)));
    let (exec, streams) = container.exec_attached(&words, input()).await?;
    let resize = async |columns, rows| exec.resize(columns, rows).await;
    if attach(streams, resize).await? { exec.wait().await } else { Ok(BROKEN_PIPE) }
}

fn or_bash(command: &[String]) -> Vec<String> {
    if command.is_empty() { vec!["/bin/bash".to_owned()] } else { command.to_vec() }
}

fn terminal_type() -> Option<String> {
    std::env::var("TERM").ok().filter(|_| input() == Input::Terminal)
}

fn input() -> Input {
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        Input::Terminal
    } else {
        Input::Pipe
    }
}

/// Connects this process's standard streams to the container's until the container closes them.
/// Returns false if this process's output pipe breaks first.
async fn attach(streams: Streams, resize: impl AsyncFn(u16, u16) -> Result<()>) -> Result<bool> {
    let (kind, Streams { mut input, mut output }) = (input(), streams);
    let _raw = (kind == Input::Terminal).then(RawMode::enter).transpose()?;
    let copy_output = async {
        while let Some(output) = output.try_next().await? {
            let written = match output {
                Output::Standard(bytes) => {
                    io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
                }
                Output::Error(bytes) => io::stderr().write_all(&bytes),
            };
            match written {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(false),
                written => written?,
            }
        }
        Ok(true)
    };
    let send_input = async {
        // Errors are ignored, because the command may exit without reading all of its input.
        tokio::io::copy(&mut tokio::io::stdin(), &mut input).await.ok();
        input.shutdown().await.ok();
    };
    let mut resized = signal(SignalKind::window_change())?;
    let follow_size = async {
        while let (Input::Terminal, Ok((columns, rows))) = (kind, terminal::size()) {
            // Resizing fails once the command has exited.
            resize(columns, rows).await.ok();
            resized.recv().await;
        }
    };
    tokio::select! {
        is_complete = copy_output => is_complete,
        ((), (), never) = async { tokio::join!(send_input, follow_size, std::future::pending()) } => never,
    }
}

/// Keeps the terminal in raw mode until dropped, so that each key reaches the container at once.
struct RawMode;

impl RawMode {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode().map(|()| Self)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        terminal::disable_raw_mode().ok();
    }
}
