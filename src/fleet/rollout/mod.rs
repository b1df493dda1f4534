//! A change of image, one worker after another. Each host's journal says where its workers stand, and `up`
//! reads that too; so the two always agree, and any command can go on from where another was killed.

mod drive;
mod files;
mod gate;
mod health;
mod history;
mod plan;
mod propose;
mod users;

use drive::Driver;
pub use drive::Pace;
pub use gate::{Gate, Judgement};
pub use history::{Ending, Entry, has_refused};
pub use plan::{Member, Progress, Retreat, Rollout, Version};
pub use propose::{Proposal, Request};

use futures_util::future::join_all;

use super::images::Deployment;
use super::journal::Journal;
use super::{Fleet, Site};
use crate::config::Name;
use crate::engine::Label;
use crate::engine::{Container, ContainerSpec};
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

impl Site {
    pub async fn rollouts(&self) -> Result<Overview> {
        let look = async |fleet: &Fleet<'_>| {
            let name = fleet.claim_name();
            let (journal, claim) = tokio::try_join!(fleet.journal(), fleet.engine.find(&name))?;
            Ok((
                fleet.host.clone(),
                journal,
                claim.is_some_and(|holder| !worker::gives_way(&holder)),
            ))
        };
        let seen = self.each(&self.fleets(), look).await?;
        let joint = Journal::joint(
            seen.iter().map(|(host, journal, _)| (&self.parts[host].value, journal)),
        );
        let is_running = seen.iter().any(|(.., is_claimed)| *is_claimed);
        Ok(Overview { rollout: joint.rollout, is_running, history: joint.history })
    }

    /// Keeps any other `upgrade` or `rollback` off these hosts while `work` goes on.
    pub async fn alone<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut claims = Vec::new();
        let claim_and_work = async {
            // In their order, so that of two commands one gets them all.
            for fleet in self.fleets() {
                claims.push(fleet.claim().await?);
            }
            work.await
        };
        let outcome = claim_and_work.await;
        // One that stays gives way once this process has ended.
        join_all(claims.iter().map(Container::remove)).await;
        outcome
    }
}

impl Fleet<'_> {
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

    async fn claim(&self) -> Result<Container> {
        let spec =
            ContainerSpec { name: Some(self.claim_name()), ..self.placeholder("lock").await? };
        worker::try_claim(self.engine, spec).await?.map_err(|holder| {
            let owner = holder.label(Label::Owner).unwrap_or_default();
            Error::environment(format!("another rollout is under way, in the process {owner}"))
                .hint(format!(
                    "`botyard status` shows how far it is; {}",
                    self.way_to_unlock(&holder)
                ))
        })
    }

    fn claim_name(&self) -> String {
        format!("botyard-rollout-{}", self.lab.name)
    }
}
