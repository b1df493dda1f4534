//! A change of image, one worker after another. The journal says where each worker stands, and `up`
//! reads that too; so the two always agree, and any command can go on from where another was killed.

mod drive;
mod files;
mod gate;
mod history;
mod plan;
mod propose;
mod users;

pub use drive::{Driver, Pace};
pub use gate::{Gate, Judgement};
pub use history::{Ending, Entry, has_refused};
pub use plan::{Progress, Retreat, Rollout};
pub use propose::{Proposal, Request};

use super::Fleet;
use super::images::Deployment;
use crate::config::Name;
use crate::engine::ContainerSpec;
use crate::error::{Error, Result};
use crate::store::Digest;
use crate::worker;

/// A lab's rollouts, present and past.
pub struct Overview {
    pub rollout: Option<Rollout>,
    /// Some botyard is at work on it.
    pub is_running: bool,
    pub history: Vec<Entry>,
}

impl Fleet<'_> {
    pub async fn rollouts(&self) -> Result<Overview> {
        let name = self.claim_name();
        let (journal, claim) = tokio::try_join!(self.journal(), self.engine.find(&name))?;
        let is_running = claim.is_some_and(|holder| !worker::gives_way(&holder));
        Ok(Overview { rollout: journal.rollout, is_running, history: journal.history })
    }

    /// Each image and lock that a worker has, is getting, or would get back.
    pub async fn locks_in_use(&self) -> Result<Vec<(Name, Digest)>> {
        let journal = self.journal().await?;
        let mut used = Vec::new();
        for Deployment { image, lock } in journal.images.values() {
            let earlier = history::before(&journal.history, image, *lock);
            used.extend(
                [*lock].into_iter().chain(earlier.map(|it| it.lock)).map(|it| (image.clone(), it)),
            );
        }
        if let Some(Rollout { image, from, to, .. }) = &journal.rollout {
            used.extend([from, to].map(|it| (image.clone(), it.lock)));
        }
        Ok(used)
    }

    /// Keeps any other `upgrade` or `rollback` out while `work` goes on.
    pub async fn alone<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let spec =
            ContainerSpec { name: Some(self.claim_name()), ..self.placeholder("lock").await? };
        let claim = worker::try_claim(self.engine, spec).await?.map_err(|holder| {
            let owner = holder.label("owner").unwrap_or_default();
            Error::environment(format!("another rollout is under way, in the process {owner}"))
                .hint("`botyard status` shows how far it is")
        })?;
        let outcome = work.await;
        claim.remove().await.and(outcome)
    }

    fn claim_name(&self) -> String {
        format!("botyard-rollout-{}", self.lab.name)
    }
}
