//! Access to a host's shell and engine socket, on this machine or over ssh.

mod client;
mod connection;
mod shell;
mod ssh;
mod tunnel;

use std::sync::Arc;
use std::time::Duration;

pub use client::ProxyVariable;
pub use connection::Connection;
use shell::run_script;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tunnel::Tunnel;

use crate::config::{Address, Arch};
use crate::error::{Doing, Error, Fault, Result};
use crate::ui;

/// How long to wait for a disconnected host. The time is enough for a reboot.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct Link {
    pub address: Address,
    tunnel: Option<Arc<Tunnel>>,
}

impl Link {
    pub async fn open(address: &Address) -> Result<Self> {
        let from_docker_client = || client::engine_address().ok()?.parse().ok();
        let address = match address {
            Address::Local => from_docker_client().unwrap_or(Address::Local),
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

    /// Returns ` on ssh://NAME` for use in a message, or an empty string for this machine.
    pub fn location_suffix(&self) -> String {
        if self.is_remote() { format!(" on {}", self.address) } else { String::new() }
    }

    /// Returns the address at which a client on this machine reaches the engine.
    pub fn engine_address(&self) -> Result<String> {
        self.tunnel.as_ref().map_or_else(client::engine_address, |tunnel| tunnel.engine_address())
    }

    pub fn proxy_variables(&self) -> Vec<ProxyVariable> {
        client::proxy_variables(&match self.is_remote() {
            true => self.address.to_string(),
            false => client::engine_address().unwrap_or_default(),
        })
    }

    /// Returns whether the file does not exist on the host. A path that this user has no permission to
    /// access does not count as missing, because the engine may have that permission.
    pub async fn lacks(&self, path: &str) -> Result<bool> {
        let answer = self.sh(r#"stat -L -- "$1" 2>&1 >/dev/null; true"#, &[path]).await?;
        Ok(["No such file or directory", "Not a directory"]
            .iter()
            .any(|it| answer.trim_end().ends_with(it)))
    }

    pub async fn has_file_in_place_of_directory(&self, path: &str) -> Result<bool> {
        Ok(!self
            .sh(r#"if [ -e "$1" ] && [ ! -d "$1" ]; then echo yes; fi"#, &[path])
            .await?
            .is_empty())
    }

    /// Returns whether the host runs 32-bit programs natively. An arm64 kernel refuses the `linux32`
    /// personality if the CPU lacks a 32-bit mode. An amd64 kernel always accepts the personality, but
    /// has `vsyscall32` only if it was built with i386 support.
    pub async fn has_32_bit_mode(&self, arch: Arch) -> Result<bool> {
        let test =
            if arch == Arch::Amd64 { "test -e /proc/sys/abi/vsyscall32" } else { "linux32 true" };
        Ok(!self.sh(&format!("if {test}; then echo yes; fi"), &[]).await?.is_empty())
    }

    pub async fn arch(&self) -> Result<Arch> {
        match self.is_remote() {
            true => Arch::of_host(self.sh("uname -m", &[]).await?.trim()),
            false => Arch::local(),
        }
    }

    /// Runs a POSIX shell script on the host, and returns its standard output.
    pub async fn sh(&self, script: &str, arguments: &[&str]) -> Result<String> {
        // A script's text can be long, so the log has only its first line of code.
        let first_line = script.lines().find(|line| !line.starts_with('#'));
        tracing::debug!(host = %self.address, first_line, "running a shell script");
        let shell = self.tunnel.as_ref().map_or_else(|| Command::new("sh"), |it| it.shell());
        run_script(shell, script, arguments)
            .await
            .doing(format_args!("run a shell script on {}", self.address))
    }

    pub fn connection(&self) -> Connection {
        self.tunnel.as_ref().map(|tunnel| tunnel.connection()).unwrap_or_default()
    }

    pub fn is_up(&self) -> bool {
        !self.connection().has_dropped()
    }

    pub async fn wait_for_reconnect(&self) -> Result<()> {
        let Some(tunnel) = &self.tunnel else { return Ok(()) };
        let waiting = ui::Waiting::new();
        waiting.show(format!("Waiting for {}", self.address));
        let is_connected = tokio::time::timeout(RECONNECT_TIMEOUT, tunnel.wait_until_connected())
            .await
            == Ok(true);
        if is_connected { Ok(()) } else { Err(self.disconnect_error()) }
    }

    /// Runs `work`, and runs it again after reconnecting whenever it fails because the connection
    /// dropped.
    pub async fn retry_on_disconnect<T>(
        &self,
        interrupt: &CancellationToken,
        mut work: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        loop {
            let connection = self.connection();
            match work().await {
                Err(_) if connection.has_just_dropped().await => {
                    tracing::debug!(host = %self.address, "retrying once the host has reconnected");
                    interrupt
                        .run_until_cancelled(self.wait_for_reconnect())
                        .await
                        .unwrap_or(Err(self.disconnect_error()))?;
                }
                outcome => return outcome,
            }
        }
    }

    /// Adds the dropped connection to an error as its likely cause. A disconnect surfaces as many
    /// unrelated-looking errors.
    pub async fn explain(&self, error: Error) -> Error {
        let connection = self.connection();
        let may_be_disconnect = error.fault == Fault::Environment && error.hint_text().is_none();
        match may_be_disconnect && (connection.number > 0 || connection.has_just_dropped().await) {
            true => Error::environment(format!("{}; after that: {error}", self.disconnect_error()))
                .hint("run the command again"),
            false => error,
        }
    }

    pub fn disconnect_error(&self) -> Error {
        Error::environment(format!("the connection to {} has dropped", self.address))
    }
}
