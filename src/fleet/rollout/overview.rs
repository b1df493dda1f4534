//! Reads the present and past rollouts from the hosts' journals.

use crate::config::Name;
use crate::error::Result;
use crate::fleet::host::{Fleet, HostConnection};
use crate::fleet::state::{Deployment, HistoryEntry, Journal, Rollout, previous_version};
use crate::store::Digest;

pub struct RolloutOverview {
    pub rollout: Option<Rollout>,
    /// A botyard process is working on the rollout.
    pub is_running: bool,
    pub history: Vec<HistoryEntry>,
}

impl Fleet {
    pub async fn rollouts(&self) -> Result<RolloutOverview> {
        let read = async |host: &HostConnection<'_>| {
            let (journal, running) = tokio::try_join!(host.journal(), host.running_rollout())?;
            Ok((&self.parts[host.address].value, journal, running.is_some()))
        };
        let hosts = self.each(&self.hosts(), read).await?;
        let Journal { rollout, history, .. } =
            Journal::merge(hosts.iter().map(|(lab, journal, _)| (*lab, journal)));
        Ok(RolloutOverview {
            rollout,
            history,
            is_running: hosts.iter().any(|(.., is_running)| *is_running),
        })
    }

    /// Returns each image and lock that a worker has, is getting, or would get from `rollback`. Fails if a host
    /// does not answer, since that host may need any lock.
    pub async fn locks_in_use(&self) -> Result<Vec<(Name, Digest)>> {
        let journals = self.each(&self.all_hosts(), async |host| host.journal().await).await?;
        if let Some(failure) = self.failures().into_values().next() {
            return Err(failure);
        }
        let mut locks = Vec::new();
        for Journal { images, rollout, history, .. } in &journals {
            for Deployment { image, lock } in images.values() {
                let previous = previous_version(history, image, *lock).map(|version| version.lock);
                locks.extend([*lock].into_iter().chain(previous).map(|lock| (image.clone(), lock)));
            }
            if let Some(Rollout { image, from, to, .. }) = rollout {
                locks.extend([from, to].map(|version| (image.clone(), version.lock)));
            }
        }
        Ok(locks)
    }
}
