//! Splits a lab by host architecture. An image without `arch` has a lock for each architecture, and a
//! rollout moves workers between two locks. So each architecture has rollouts of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::config::{Arch, Name};
use crate::error::Result;
use crate::fleet::desired::DesiredHost;
use crate::fleet::state::RolloutResult;

/// Returns the architectures that each need a rollout of the profile's image, or a single `None` if one
/// rollout covers all hosts. An architecture with an unfinished rollout comes first. The others follow by
/// the time of the upgrade that gave them their lock, the latest first.
pub async fn architectures(hosts: &[DesiredHost<'_>], profile: &Name) -> Result<Vec<Option<Arch>>> {
    let Some(image) = hosts
        .first()
        .and_then(|host| host.directory.profile(profile).ok())
        .map(|it| it.value.image)
    else {
        return Ok(vec![None]);
    };
    let has_own_lock = |host: &&DesiredHost| {
        host.groups.iter().any(|it| it.image.name == image && it.image.arch.is_none())
    };
    let hosts = Vec::from_iter(hosts.iter().filter(has_own_lock).map(|host| host.connection));
    if hosts.iter().all(|host| host.engine.arch == hosts[0].engine.arch) {
        return Ok(vec![None]);
    }
    let mut ranks = BTreeMap::new();
    for host in hosts {
        let journal = host.journal().await?;
        let is_in_service =
            |lock| host.lab.names().any(|name| journal.lock_of(name, &image) == Some(lock));
        let mut upgrades =
            journal.history.iter().filter(|entry| entry.result == RolloutResult::Upgraded);
        let upgraded =
            upgrades.rfind(|entry| is_in_service(entry.to.lock)).map(|entry| entry.ended);
        let rank = (journal.rollout.is_some(), upgraded);
        ranks.entry(host.engine.arch).and_modify(|best| *best = rank.max(*best)).or_insert(rank);
    }
    let mut order = Vec::from_iter(ranks);
    order.sort_by_key(|(_, rank)| Reverse(*rank));
    Ok(order.into_iter().map(|(arch, _)| Some(arch)).collect())
}

/// Keeps the hosts of this architecture. `None` keeps all hosts.
pub fn hosts_of<'a>(mut hosts: Vec<DesiredHost<'a>>, arch: Option<Arch>) -> Vec<DesiredHost<'a>> {
    hosts.retain(|host| arch.is_none_or(|arch| host.connection.engine.arch == arch));
    hosts
}
