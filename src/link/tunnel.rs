//! A host's engine at a socket on this machine. When ssh ends, the tunnel logs in again by itself.

use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::ssh::{Login, Ssh};
use super::{Connection, converse};
use crate::config::Remote;
use crate::error::{Doing, Error, Result};
use crate::ui;

const BETWEEN_LOGINS: Duration = Duration::from_secs(2);

pub struct Tunnel {
    ssh: Arc<Ssh>,
    /// Where the engine listens on the host. One that has none can still be looked at.
    engine: Result<String>,
    connections: watch::Receiver<Connection>,
    _keeper: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub async fn open(remote: &Remote) -> Result<Self> {
        let ssh = Arc::new(Ssh::new(remote)?);
        let login = ssh.log_in().await?;
        let engine = find_engine(&ssh).await;
        if let Ok(target) = &engine {
            ssh.forward(target).await?;
        }
        let (sender, connections) = watch::channel(connection(0));
        let keeper = tokio::spawn(keep(ssh.clone(), login, engine.clone().ok(), sender));
        Ok(Self { ssh, engine, connections, _keeper: AbortOnDropHandle::new(keeper) })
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

    /// Waits until it is, or never will be.
    pub async fn is_restored(&self) -> bool {
        self.connections.clone().wait_for(|it| !it.has_dropped()).await.is_ok()
    }
}

fn connection(number: u32) -> Connection {
    Connection { number, dropped: Some(CancellationToken::new()) }
}

async fn keep(
    ssh: Arc<Ssh>,
    mut login: Login,
    engine: Option<String>,
    connections: watch::Sender<Connection>,
) {
    let again = async || {
        let login = ssh.log_in().await?;
        if let Some(target) = &engine {
            ssh.forward(target).await?;
        }
        Ok::<_, Error>(login)
    };
    for number in 1.. {
        login.process.wait().await.ok();
        ui::say(format_args!("The connection to {} has dropped", ssh.remote));
        connections.borrow().dropped.iter().for_each(CancellationToken::cancel);
        login = loop {
            tokio::time::sleep(BETWEEN_LOGINS).await;
            match again().await {
                Ok(login) => break login,
                // A host may ban whoever goes on trying.
                Err(error) if ssh.is_shut_out() => return ui::warn(error),
                Err(error) => ui::warn(error),
            }
        };
        ui::say(format_args!("{} is back", ssh.remote));
        connections.send_replace(connection(number));
    }
}

async fn find_engine(ssh: &Ssh) -> Result<String> {
    let (remote, given) = (&ssh.remote, ssh.remote.socket.as_deref().unwrap_or_default());
    let found = converse(ssh.shell(), include_str!("find-engine.sh"), &[given]).await;
    match found.doing(format_args!("look at {remote}"))?.trim().split_once(' ').unwrap_or_default()
    {
        ("open", target) => Ok(target.to_owned()),
        ("closed", socket) => Err(Error::environment(format!(
            "{remote} has an engine, and this login may not use {socket}"
        ))
        .hint("there, add the user to the group that owns the socket (usually `docker`)")),
        (_, socket) => Err(Error::environment(format!(
            "{remote} has no container engine at {socket}"
        ))
        .hint("start Docker or Podman's socket there, or add the socket's path to the address")),
    }
}
