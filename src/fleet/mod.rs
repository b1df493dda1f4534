//! Long-lived Buildbot workers: what a lab file wants, what its hosts have, and the way between them.

pub mod agent;
mod bind;
mod converge;
mod format;
mod goal;
mod images;
mod journal;
mod lock;
mod observe;
mod order;
mod placement;
mod plan;
pub mod rollout;
mod service;
mod site;
pub mod starter;
mod status;

pub use converge::Patience;
use futures_util::future::try_join_all;
pub use goal::{Goal, Purpose, bot_of};
pub use observe::{Reason, is_report};
pub use order::{Intent, Order};
pub use placement::Placements;
pub use plan::Change;
pub use site::Site;
pub use status::{State, Status};

use crate::config::{Address, Lab, Loaded};
use crate::engine::{Engine, Label};
use crate::error::Result;

/// One lab's workers on one host.
#[derive(Clone, Copy)]
pub struct Fleet<'a> {
    pub host: &'a Address,
    pub engine: &'a Engine,
    /// Those of all its hosts.
    peers: &'a [Engine],
    /// With that host's groups alone.
    pub lab: &'a Loaded<Lab>,
}

impl<'a> AsRef<Fleet<'a>> for Fleet<'a> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Fleet<'_> {
    /// Its workers'.
    pub async fn volumes(&self) -> Result<Vec<String>> {
        let mut volumes = self.engine.volumes().await?;
        volumes.retain(|it| {
            Label::Lab.value_in(&it.labels) == Some(&self.lab.name)
                && Label::Worker.value_in(&it.labels).is_some()
        });
        Ok(volumes.into_iter().map(|volume| volume.name).collect())
    }

    /// Removes the volumes of a lab that is down, and its journal.
    pub async fn forget(&self) -> Result<Vec<String>> {
        let forget = async {
            let volumes = self.volumes().await?;
            try_join_all(volumes.iter().map(|name| self.engine.remove_volume(name))).await?;
            self.remove_journal().await.map(|()| volumes)
        };
        self.locked(forget).await
    }
}
