//! The journal, which stores a lab's state on one host. A container's labels cannot change, so all the
//! state that does change is kept in the journal.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{HistoryEntry, was_replaced};
use super::rollout::{RollbackCause, Rollout};
use crate::config::{Address, Lab, Name, WorkerName};
use crate::engine::{ContainerInfo, ContainerState, Label};
use crate::error::{Error, Result};
use crate::store::Digest;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    /// The number of times that the journal has been written.
    pub serial: u64,
    /// The salt for the password digests in the containers' labels. The salt makes a password hard to
    /// guess from its label.
    pub salt: String,
    /// This journal replaces one that disappeared from the host, and no user has accepted the
    /// replacement yet.
    pub was_lost: bool,
    /// The digest of the desired state of the last `up`, or None after `down`. An `up` that is still
    /// waiting stops if a later command changes this value.
    pub last_up: Option<Digest>,
    pub devices: Bindings,
    pub drained: BTreeSet<WorkerName>,
    /// The ids of the containers that botyard has asked to leave the master. Such a container always
    /// stops, even if its worker is wanted again.
    pub leaving: BTreeSet<String>,
    /// The image that each worker has, whether or not the worker has a container.
    pub images: BTreeMap<WorkerName, Deployment>,
    /// The text of the image's file for each deployed lock, or None where the image was a shipped one.
    pub image_files: BTreeMap<Digest, Option<String>>,
    pub rollout: Option<Rollout>,
    /// The finished rollouts, oldest first.
    pub history: Vec<HistoryEntry>,
}

/// A copy of the last journal that botyard wrote to one host from a lab's directory.
pub struct JournalBackup {
    /// `MACHINE:PATH` of the lab's directory when the backup was written.
    pub directory: String,
    /// The inode of the lab's directory, which stays the same when the directory is moved.
    pub inode: u64,
    pub lab: Name,
    pub host: Address,
    pub journal: Journal,
}

pub type Bindings = BTreeMap<WorkerName, Binding>;

/// The GPU that a worker's name is bound to.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub gpu: String,
    /// The GPU's NUMA node. It is stored so that the other workers keep their cores while this GPU is
    /// missing.
    pub numa_node: Option<u32>,
}

/// One lock of one image.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deployment {
    pub image: Name,
    pub lock: Digest,
}

impl Deployment {
    /// Reads a container's image and lock. The container inherits the label with the lock's digest
    /// from its image.
    fn of(container: &ContainerInfo) -> Option<Self> {
        let (image, _) = container.image.strip_prefix("botyard/")?.split_once(':')?;
        Some(Self { image: image.parse().ok()?, lock: container.label(Label::Lock)?.parse().ok()? })
    }
}

impl Journal {
    pub fn new() -> Result<Self> {
        let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
        let salt = hex::encode(random.map_err(Error::environment)?.expose());
        Ok(Self { salt, ..Self::default() })
    }

    /// Merges the images, drains and rollouts in the hosts' journals. Each journal is paired with a copy
    /// of the lab that has only its host's groups. If the journals disagree about a worker's image or
    /// progress, the journal of the worker's own host decides.
    pub fn merge<'a>(hosts: impl IntoIterator<Item = (&'a Lab, &'a Self)>) -> Self {
        let (mut merged, mut rollouts) = (Self::default(), Vec::new());
        for (lab, journal) in hosts {
            for (name, deployment) in &journal.images {
                if lab.has(name) || !merged.images.contains_key(name) {
                    merged.images.insert(name.clone(), deployment.clone());
                }
            }
            merged.drained.extend(journal.drained.iter().cloned());
            merged.image_files.extend(journal.image_files.clone());
            journal.history.iter().for_each(|entry| merged.add_to_history(entry.clone()));
            rollouts.extend(journal.rollout.iter().map(|rollout| (lab, rollout)));
        }
        merged.history.sort_by_key(|entry| entry.ended);
        merged.rollout = Rollout::merge(&rollouts).map(|mut rollout| {
            // A host that was unreachable while an upgrade was reverted still records the upgrade as in
            // progress.
            let entry = merged.history.iter().find(|entry| entry.began == rollout.began);
            let failure = entry.and_then(|entry| entry.why.clone());
            rollout.rollback =
                rollout.rollback.or(failure.map(|why| RollbackCause::Failure { why }));
            rollout
        });
        merged
    }

    /// Adds a finished rollout to the history, and replaces any earlier entry for the same rollout.
    ///
    /// A rollout can be added twice: if a command is killed after recording a rollout's end on only some
    /// hosts, the next command records the end again.
    pub fn add_to_history(&mut self, entry: HistoryEntry) {
        self.history.retain(|earlier| earlier.began != entry.began);
        self.history.push(entry);
    }

    /// Records the image of each running worker. An image whose container never ran is not recorded, so a
    /// first `up` that fails does not tie a worker to a broken image.
    ///
    /// After the journal was lost, stopped containers are recorded too, since nothing else remembers them.
    pub fn record_images<'a>(
        &mut self,
        containers: impl Iterator<Item = (&'a WorkerName, &'a ContainerInfo)>,
    ) {
        for (name, container) in containers {
            if container.state == ContainerState::Running || self.was_lost {
                self.images.extend(Deployment::of(container).map(|image| (name.clone(), image)));
            }
        }
    }

    pub fn lock_of(&self, name: &WorkerName, image: &Name) -> Option<Digest> {
        self.images
            .get(name)
            .filter(|deployed| deployed.image == *image)
            .map(|deployed| deployed.lock)
    }

    /// Returns the lock that the lab's workers have for an image. If the workers have different locks, these
    /// criteria choose among the locks, with the most important first:
    ///
    /// 1. A worker that is still in the lab has the lock.
    /// 2. That worker is not held.
    /// 3. No rollout has replaced the lock.
    /// 4. The lock is the most common one.
    pub fn lock_in_service(&self, lab: &Lab, image: &Name) -> Option<Digest> {
        let mut counts = BTreeMap::new();
        for (name, deployed) in self.images.iter().filter(|(_, deployed)| deployed.image == *image)
        {
            let is_current = !was_replaced(&self.history, image, deployed.lock);
            *counts
                .entry(((lab.has(name), !lab.holds(name), is_current), deployed.lock))
                .or_insert(0) += 1;
        }
        counts
            .into_iter()
            .max_by_key(|((rank, _), count)| (*rank, *count))
            .map(|((_, lock), _)| lock)
    }

    /// For each of `names` that has moved here from another host, copies the worker's image and its
    /// drained state from `all_hosts`.
    pub fn adopt<'a>(&mut self, names: impl Iterator<Item = &'a WorkerName>, all_hosts: &Self) {
        for name in names {
            if let Some(image) =
                all_hosts.images.get(name).filter(|_| !self.images.contains_key(name))
            {
                self.images.insert(name.clone(), image.clone());
                self.drained.extend(all_hosts.drained.get(name).cloned());
            }
        }
    }

    /// Removes the entries of workers that are no longer on this host, so that a returning worker does
    /// not get an old lock.
    ///
    /// A worker's entry in `images` is kept if the worker has left the whole lab and no remaining worker
    /// on this host uses its image. The host thus remembers the image's lock. If a worker with that
    /// image name is added later, it gets the same lock.
    pub fn forget_departed(&mut self, host_part: &Lab, whole_lab: &Lab) {
        let staying = self.images.iter().filter(|(name, _)| host_part.has(name));
        let images_in_use =
            BTreeSet::from_iter(staying.map(|(_, deployed)| deployed.image.clone()));
        self.images.retain(|name, deployed| {
            host_part.has(name) || !whole_lab.has(name) && !images_in_use.contains(&deployed.image)
        });
        self.drained.retain(|name| host_part.has(name) || !whole_lab.has(name));
    }

    /// Whether a gate is using this worker's device.
    pub fn is_testing(&self, name: &WorkerName) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.is_testing(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lab(names: &str) -> Lab {
        let group = format!("[[workers]]\nprofile = 'hip'\npassword-file = 'p'\nnames = [{names}]");
        toml::from_str(&format!("admin = 'me'\nmaster = 'master:1'\n{group}")).unwrap()
    }

    /// Each worker is `NAME:LOCK`, with the image `hip`.
    fn journal(workers: &str) -> Journal {
        let entry = |(name, lock): (&str, &str)| {
            (
                name.parse().unwrap(),
                Deployment { image: "hip".parse().unwrap(), lock: Digest::of(lock.as_bytes()) },
            )
        };
        Journal {
            images: workers.split(' ').flat_map(|text| text.split_once(':')).map(entry).collect(),
            ..Journal::default()
        }
    }

    #[test]
    fn a_worker_that_is_behind_does_not_decide_the_lock_in_service() {
        for (names, workers, has_upgraded, expected) in [
            ("'a', 'b'", "a:old b:new", true, "new"),
            ("'a', 'b', 'c'", "a:old b:old c:new", true, "new"),
            ("'a', 'b', 'c'", "a:old b:new c:new", false, "new"),
            ("'b'", "a:old b:new c:old", false, "new"),
            ("'b'", "a:old", true, "old"),
        ] {
            let history = Vec::from_iter(has_upgraded.then(|| Rollout::example(Vec::new()).into()));
            let lock = Journal { history, ..journal(workers) }
                .lock_in_service(&lab(names), &"hip".parse().unwrap());
            assert_eq!(lock, Some(Digest::of(expected.as_bytes())), "{workers}");
        }
    }

    #[test]
    fn a_worker_that_moves_to_another_host_takes_its_image_and_its_drain_along() {
        let drained = BTreeSet::from(["a".parse().unwrap()]);
        let mut source = Journal { drained: drained.clone(), ..journal("a:old b:new gone:old") };
        let mut target = journal("c:new");
        target.adopt(lab("'a', 'c', 'fresh'").names(), &source);
        source.forget_departed(&lab("'b'"), &lab("'a', 'b', 'c', 'fresh'"));
        assert_eq!(
            (source, target),
            (journal("b:new"), Journal { drained, ..journal("a:old c:new") })
        );

        let mut emptied = journal("gone:old");
        emptied.forget_departed(&lab("'b'"), &lab("'b'"));
        assert_eq!(emptied, journal("gone:old"));
    }

    #[test]
    fn an_upgrade_that_was_reverted_without_a_host_does_not_resume_when_the_host_returns() {
        let rollout = Rollout::example(Vec::new());
        let rollback = Some(RollbackCause::Failure { why: "a test broke".to_owned() });
        let reverted = Rollout { rollback: rollback.clone(), ..rollout.clone() };
        let present = Journal { history: vec![reverted.into()], ..Journal::default() };
        let absent = Journal { rollout: Some(rollout), ..Journal::default() };
        let lab = toml::from_str("admin = 'me'\nmaster = 'master:1'").unwrap();
        let merged = Journal::merge([(&lab, &present), (&lab, &absent)]);
        assert_eq!(merged.rollout.unwrap().rollback, rollback);
    }
}
