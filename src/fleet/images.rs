//! Which lock each worker gets. It is the image's own, unless that has not been through an upgrade.

use serde::{Deserialize, Serialize};

use super::journal::Journal;
use crate::config::{Name, WorkerName};
use crate::engine::{Found, Life};
use crate::store::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub image: Name,
    pub lock: Digest,
}

impl Deployment {
    /// A container inherits its image's labels.
    fn of(container: &Found) -> Option<Self> {
        let (image, _) = container.image.strip_prefix("botyard/")?.split_once(':')?;
        Some(Self { image: image.parse().ok()?, lock: container.label("lock")?.parse().ok()? })
    }
}

impl Journal {
    /// Notes what the running workers have, for when they have no container.
    pub(super) fn learn<'a>(
        &mut self,
        containers: impl Iterator<Item = (&'a WorkerName, &'a Found)>,
    ) {
        let running = containers.filter(|(_, container)| container.life == Life::Running);
        self.images
            .extend(running.flat_map(|(name, it)| Some((name.clone(), Deployment::of(it)?))));
    }

    pub(super) fn lock_of(&self, name: &WorkerName, image: &Name) -> Option<Digest> {
        self.images.get(name).filter(|it| it.image == *image).map(|it| it.lock)
    }

    /// That of some worker. One that is drained may have been left behind.
    pub(super) fn lock_in_service(
        &self,
        image: &Name,
        is_held: impl Fn(&WorkerName) -> bool,
    ) -> Option<Digest> {
        let users = self.images.iter().filter(|(_, it)| it.image == *image);
        users
            .min_by_key(|(name, _)| (is_held(name), self.drained.contains(*name)))
            .map(|(_, it)| it.lock)
    }

    /// None for the image's own.
    pub(super) fn lock_for(
        &self,
        name: &WorkerName,
        image: &Name,
        is_kept: bool,
    ) -> Option<Digest> {
        let own = self.lock_of(name, image);
        match self.rollout.as_ref().filter(|rollout| rollout.image == *image) {
            Some(rollout) => rollout.lock_of(name).or(own).or(Some(rollout.from.lock)),
            None => own.filter(|_| is_kept),
        }
    }

    pub(super) fn is_canary(&self, name: &WorkerName) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.is_testing(name))
    }
}
