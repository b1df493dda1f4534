//! Splits a lab by host architecture. An image without `arch` has a lock for each architecture, and a
//! rollout moves workers between two locks. So each architecture has rollouts of its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Arch, Name};
use crate::error::Result;
use crate::fleet::desired::{DesiredHost, WorkerGroup};
use crate::fleet::state::{HistoryEntry, RolloutResult};

/// The hosts that one rollout covers.
#[derive(Default)]
pub struct RolloutScope {
    /// `None` means all hosts.
    pub arch: Option<Arch>,
    /// The upgrade that gave these hosts' workers their lock.
    pub last_upgrade: Option<HistoryEntry>,
    has_unfinished_rollout: bool,
}

impl RolloutScope {
    /// Returns the scopes that each need a rollout of the profile's image. The list is never empty. A scope
    /// with an unfinished rollout comes first, and then the scope that was upgraded last.
    pub async fn all(hosts: &[DesiredHost<'_>], profile: &Name) -> Result<Vec<Self>> {
        let image = hosts
            .first()
            .and_then(|host| host.directory.profile(profile).ok())
            .map(|it| it.value.image);
        let has_own_lock = |group: &&WorkerGroup| {
            Some(&group.image.name) == image.as_ref() && group.image.arch.is_none()
        };
        let archs = hosts
            .iter()
            .filter(|host| host.groups.iter().any(|it| has_own_lock(&it)))
            .map(|host| host.connection.engine.arch);
        if BTreeSet::from_iter(archs).len() < 2 {
            return Ok(vec![Self::default()]);
        }
        let mut scopes = BTreeMap::<Arch, Self>::new();
        for DesiredHost { connection, groups, .. } in hosts {
            let is_movable = |group: &WorkerGroup| {
                group.config.names.iter().any(|name| !group.config.holds(name))
            };
            if !groups.iter().filter(has_own_lock).any(is_movable) {
                continue;
            }
            let (journal, arch) = (connection.journal().await?, connection.engine.arch);
            let is_in_service = |entry: &&HistoryEntry| {
                let has_lock = |name| journal.lock_of(name, &entry.image) == Some(entry.to.lock);
                Some(&entry.image) == image.as_ref()
                    && entry.result == RolloutResult::Upgraded
                    && connection.lab.names().any(has_lock)
            };
            let scope = scopes.entry(arch).or_insert(Self { arch: Some(arch), ..Self::default() });
            let upgrades = journal
                .history
                .iter()
                .filter(is_in_service)
                .cloned()
                .chain(scope.last_upgrade.take());
            scope.last_upgrade = upgrades.max_by_key(|entry| entry.ended);
            scope.has_unfinished_rollout |= journal.rollout.is_some();
        }
        let mut scopes = Vec::from_iter(scopes.into_values());
        scopes.sort_by_key(|it| {
            Reverse((it.has_unfinished_rollout, it.last_upgrade.as_ref().map(|entry| entry.ended)))
        });
        Ok(if scopes.is_empty() { vec![Self::default()] } else { scopes })
    }

    pub fn select<'a>(&self, mut hosts: Vec<DesiredHost<'a>>) -> Vec<DesiredHost<'a>> {
        hosts.retain(|host| self.arch.is_none_or(|arch| host.connection.engine.arch == arch));
        hosts
    }
}
