//! The lab's two mutexes on a host. A command takes a mutex by creating a container with a fixed
//! name, which works because the engine keeps container names unique.
//!
//! The host mutex guards the journal and the workers' containers, and is held for seconds. The rollout
//! mutex keeps a second `upgrade` or `rollback` out, and is held for as long as workers are moving.

use std::time::{Duration, Instant};

use super::connection::{HostConnection, foreign_container};
use crate::engine::{self, ContainerInfo, Label};
use crate::error::{Error, Result};
use crate::{ui, worker};

/// The value of a mutex's `Label::Kind`.
const KIND: &str = "lock";
/// No command waits for a build while it holds the host mutex, so a longer wait means that the holder is stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const SILENT_WAIT: Duration = Duration::from_secs(10);

impl HostConnection<'_> {
    pub async fn with_mutex<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let spec = self.placeholder(KIND, format!("botyard-lock-{}", self.lab.name)).await?;
        let began = Instant::now();
        let mutex = loop {
            match worker::try_claim(self.engine, spec.clone()).await? {
                Ok(mutex) => break mutex,
                Err(holder) if holder.label(Label::Kind) != Some(KIND) => {
                    return Err(foreign_container(&holder.name));
                }
                Err(holder) if began.elapsed() > LONGEST_WAIT => {
                    return Err(self.held_by("another botyard is changing the lab", &holder));
                }
                Err(_) if began.elapsed() > SILENT_WAIT => ui::warn("waiting for another botyard"),
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        };
        let outcome = work.await;
        mutex.remove().await.and(outcome)
    }

    /// Takes the rollout mutex. Call `release_mutexes` to release it.
    pub async fn take_rollout_mutex(&self) -> Result<()> {
        let spec = self.placeholder(KIND, self.rollout_mutex()).await?;
        let claim = worker::try_claim(self.engine, spec).await?;
        claim.map(drop).map_err(|holder| self.held_by("another rollout is under way", &holder))
    }

    /// If a running command holds the rollout mutex, returns the error that `take_rollout_mutex` would
    /// give. Otherwise returns None.
    pub async fn running_rollout(&self) -> Result<Option<Error>> {
        let holder = self.engine.find(&self.rollout_mutex()).await?;
        let holder = holder.filter(|holder| !worker::is_abandoned(holder));
        Ok(holder.map(|holder| self.held_by("another rollout is under way", &holder)))
    }

    /// Releases the mutexes of this process, and those of processes on this machine that have ended.
    /// An interrupt can cancel `with_mutex` before it releases its mutex, and a kill releases nothing.
    pub async fn release_mutexes(&self) -> Result<()> {
        let labels = engine::labels(KIND, &[(Label::Lab, &self.lab.name)]);
        for mutex in self.engine.find_labelled(&labels).await? {
            if worker::is_of_this_process(&mutex) || worker::is_abandoned(&mutex) {
                tracing::debug!(host = %self.address, "releasing the mutex {}", mutex.name);
                self.engine.container(mutex.id).remove().await?;
            }
        }
        Ok(())
    }

    fn rollout_mutex(&self) -> String {
        format!("botyard-rollout-{}", self.lab.name)
    }

    /// Returns the error for a mutex that another process holds. botyard cannot tell whether a
    /// process on another machine has ended, so the hint says how to remove the mutex by hand.
    fn held_by(&self, activity: &str, holder: &ContainerInfo) -> Error {
        let owner = holder.label(Label::Owner).unwrap_or_default();
        Error::environment(format!("{activity}, in the process {owner}")).hint(format!(
            "`botyard status` shows the progress; if that process has ended, run `docker rm {}`{}",
            holder.name,
            self.engine.link.location_suffix()
        ))
    }
}
