//! A shell, or one command, in a worker that is running.

use super::agent::WITH_STEP_PATH;
use super::host::{Fleet, WorkerSelection};
use crate::config::WorkerName;
use crate::engine::ContainerState;
use crate::error::{Error, Result};
use crate::run;

impl Fleet {
    /// Returns the command's exit status. An empty command opens bash.
    pub async fn shell(&self, name: &WorkerName, command: &[String]) -> Result<i64> {
        for host in WorkerSelection::find(self, &[name.to_string()]).await?.hosts {
            let container = host.connection.containers().await?.remove(name);
            if let Some(found) = container.filter(|it| it.state == ContainerState::Running) {
                let container = host.connection.engine.container(found.id);
                return run::enter(&container, &WITH_STEP_PATH, command).await;
            }
        }
        Err(self.failures().into_values().next().unwrap_or_else(|| {
            Error::environment(format!("the worker {name} is not running"))
                .hint("`botyard status` shows why; `botyard shell PROFILE --gpu ID` opens a new container on a free GPU")
        }))
    }
}
