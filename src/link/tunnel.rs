//! Forwards a remote engine to a local socket, and reconnects automatically when ssh exits.

use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connection;
use super::shell::run_script;
use super::ssh::{Login, Ssh};
use crate::config::Remote;
use crate::error::{Doing, Error, Result};
use crate::ui;

const RECONNECT_INTERVAL: Duration = Duration::from_secs(2);

pub struct Tunnel {
    ssh: Arc<Ssh>,
    /// The engine's address on the host, or the error from looking for the engine. The error is
    /// reported only when the address is needed, because a host without an engine can still be
    /// inspected through its shell.
    engine: Result<String>,
    connections: watch::Receiver<Connection>,
    _reconnect_task: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub async fn open(remote: &Remote) -> Result<Self> {
        let ssh = Arc::new(Ssh::new(remote)?);
        let login = ssh.log_in().await?;
        let engine = find_engine(&ssh).await;
        if let Ok(target) = &engine {
            ssh.forward(target).await?;
        }
        let (sender, connections) = watch::channel(Connection::remote(0));
        let reconnect_task =
            tokio::spawn(keep_connected(ssh.clone(), login, engine.clone().ok(), sender));
        Ok(Self {
            ssh,
            engine,
            connections,
            _reconnect_task: AbortOnDropHandle::new(reconnect_task),
        })
    }

    pub fn engine_address(&self) -> Result<String> {
        self.engine.clone().map(|_| format!("unix://{}", self.ssh.socket().display()))
    }

    pub fn shell(&self) -> Command {
        self.ssh.shell()
    }

    pub fn connection(&self) -> Connection {
        self.connections.borrow().clone()
    }

    /// Waits until the tunnel is connected, or has failed permanently. Returns whether it is connected.
    pub async fn wait_until_connected(&self) -> bool {
        self.connections.clone().wait_for(|it| !it.has_dropped()).await.is_ok()
    }
}

async fn keep_connected(
    ssh: Arc<Ssh>,
    mut login: Login,
    engine: Option<String>,
    connections: watch::Sender<Connection>,
) {
    let reconnect = async || {
        let login = ssh.log_in().await?;
        if let Some(target) = &engine {
            ssh.forward(target).await?;
        }
        Ok::<_, Error>(login)
    };
    for number in 1.. {
        login.process.wait().await.ok();
        ui::say(format_args!("The connection to {} has dropped", ssh.remote));
        connections.borrow().mark_dropped();
        login = loop {
            tokio::time::sleep(RECONNECT_INTERVAL).await;
            match reconnect().await {
                Ok(login) => break login,
                // Stop retrying, since a host may ban a client after repeated failed logins.
                Err(error) if ssh.has_failed_permanently() => return ui::warn(error),
                Err(error) => ui::warn(error),
            }
        };
        ui::say(format_args!("{} is back", ssh.remote));
        connections.send_replace(Connection::remote(number));
    }
}

async fn find_engine(ssh: &Ssh) -> Result<String> {
    let (remote, given) = (&ssh.remote, ssh.remote.socket.as_deref().unwrap_or_default());
    let found = run_script(ssh.shell(), include_str!("find-engine.sh"), &[given]).await;
    match found
        .doing(format_args!("find the engine on {remote}"))?
        .trim()
        .split_once(' ')
        .unwrap_or_default()
    {
        ("open", target) => Ok(target.to_owned()),
        ("closed", socket) => Err(Error::environment(format!(
            "{remote} has an engine, and this login may not use {socket}"
        ))
        .hint("on that host, add the user to the group that owns the socket (usually `docker`)")),
        (_, socket) => Err(Error::environment(format!(
            "{remote} has no container engine at {socket}"
        ))
        .hint("start Docker or Podman's socket there, or add the socket's path to the address")),
    }
}
