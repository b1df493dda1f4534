//! The way to a host, be it this machine or one behind ssh: its shell, and its engine's socket.

mod client;
mod ssh;
mod tunnel;

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tunnel::Tunnel;

use crate::config::{Address, Arch};
use crate::error::{Doing, Error, Fault, Result};
use crate::ui;

/// How long work waits for a host to come back. A reboot takes less.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Reading a file of a GPU that has hung can take for ever.
const LONGEST_LOOK: Duration = Duration::from_secs(120);
/// A request can fail a moment before ssh is seen to have ended.
const MOMENT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Link {
    pub address: Address,
    tunnel: Option<Arc<Tunnel>>,
}

/// One unbroken stretch of a link. That to this machine never ends.
#[derive(Clone, Default)]
pub struct Connection {
    /// How many came before it.
    pub number: u32,
    dropped: Option<CancellationToken>,
}

impl Link {
    pub async fn open(address: &Address) -> Result<Self> {
        let of_client = || client::engine_address().ok()?.parse().ok();
        let address = match address {
            Address::Local => of_client().unwrap_or(Address::Local),
            remote => remote.clone(),
        };
        let tunnel = match &address {
            Address::Local => None,
            Address::Ssh(remote) => Some(Tunnel::open(remote).await?.into()),
        };
        Ok(Self { address, tunnel })
    }

    pub fn is_remote(&self) -> bool {
        self.tunnel.is_some()
    }

    /// For the end of a message: ` on ssh://NAME`, or nothing.
    pub fn whereabouts(&self) -> String {
        if self.is_remote() { format!(" on {}", self.address) } else { String::new() }
    }

    /// As a client on this machine reaches it.
    pub fn engine_address(&self) -> Result<String> {
        self.tunnel.as_ref().map_or_else(client::engine_address, |tunnel| tunnel.engine_address())
    }

    pub async fn arch(&self) -> Result<Arch> {
        match self.is_remote() {
            true => Arch::of_host(self.sh("uname -m", &[]).await?.trim()),
            false => Arch::local(),
        }
    }

    /// Runs a POSIX script on the host, and gives what it printed.
    pub async fn sh(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let shell = self.tunnel.as_ref().map_or_else(|| Command::new("sh"), |it| it.shell());
        converse(shell, script, arguments).await.doing(format_args!("look at {}", self.address))
    }

    pub fn connection(&self) -> Connection {
        self.tunnel.as_ref().map(|tunnel| tunnel.connection()).unwrap_or_default()
    }

    pub fn is_up(&self) -> bool {
        !self.connection().has_dropped()
    }

    pub async fn restored(&self) -> Result<()> {
        let Some(tunnel) = &self.tunnel else { return Ok(()) };
        let waiting = ui::Waiting::new();
        waiting.show(format!("Waiting for {}", self.address));
        let is_back = tokio::time::timeout(PATIENCE, tunnel.is_restored()).await == Ok(true);
        if is_back { Ok(()) } else { Err(self.loss()) }
    }

    /// Does `work` anew whenever a dropped connection has made it fail.
    pub async fn persist<T>(
        &self,
        interrupt: &CancellationToken,
        mut work: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            let connection = self.connection();
            match work().await {
                Err(_) if connection.is_to_blame().await => {
                    interrupt
                        .run_until_cancelled(self.restored())
                        .await
                        .unwrap_or(Err(self.loss()))?;
                }
                outcome => return outcome,
            }
        }
    }

    /// A dropped connection shows as all kinds of errors, and this names the likely cause.
    pub async fn explain(&self, error: Error) -> Error {
        let connection = self.connection();
        let is_of_loss = error.fault == Fault::Environment && error.advice().is_none();
        match is_of_loss && (connection.number > 0 || connection.is_to_blame().await) {
            true => Error::environment(format!("{}; after that: {error}", self.loss()))
                .hint("run this again"),
            false => error,
        }
    }

    pub fn loss(&self) -> Error {
        Error::environment(format!("the connection to {} has dropped", self.address))
    }
}

impl Connection {
    pub fn has_dropped(&self) -> bool {
        self.dropped.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    /// For something that has just failed.
    pub async fn is_to_blame(&self) -> bool {
        let Some(dropped) = &self.dropped else { return false };
        tokio::time::timeout(MOMENT, dropped.cancelled()).await.is_ok()
    }
}

/// The script goes on the shell's input, so the login shell, which may be any, sees none of it. What
/// that shell's own files print comes before the first NUL.
async fn converse(mut shell: Command, script: &str, arguments: &[&str]) -> Result<String> {
    let arguments = shlex::try_join(arguments.iter().copied()).map_err(Error::input)?;
    let input =
        format!("export LC_ALL=C; printf '\\0'; set -- {arguments}\n{{\n{script}\n}} </dev/null\n");
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.kill_on_drop(true).spawn()?;
    // If the shell does not take it, its status says why.
    child.stdin.take().expect("it is piped").write_all(input.as_bytes()).await.ok();
    let output = tokio::time::timeout(LONGEST_LOOK, child.wait_with_output()).await;
    let output = output.map_err(|_| Error::environment("its shell has not answered"))??;
    match String::from_utf8_lossy(&output.stdout).split_once('\0') {
        Some((_, printed)) if output.status.success() => Ok(printed.to_owned()),
        _ => Err(Error::environment(format!(
            "{}\n{}",
            output.status,
            ui::quote_end(&output.stderr, 5)
        ))),
    }
}
