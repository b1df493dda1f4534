//! What a host remembers of a lab beyond its containers, whose labels cannot change. It is in a
//! volume, which is reached through a container that never starts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use serde_json::Value;

use super::Fleet;
use super::images::Deployment;
use super::lock::foreign;
use super::rollout::{Entry, Rollout};
use crate::archive::{Kind, read_tar};
use crate::config::{Lab, WorkerName};
use crate::engine::Label;
use crate::engine::{Container, Mount};
use crate::error::{Doing, Error, Result};
use crate::store::Digest;
use crate::worker;

const FOLDER: &str = "/journal";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    /// How many times it has been written.
    pub(super) serial: u64,
    /// Goes into the passwords' digests, so that a label is no help in guessing one.
    pub salt: String,
    /// What the last `up` was after; None after `down`. An earlier one that is still waiting gives way.
    pub goal: Option<Digest>,
    pub devices: Bindings,
    pub drained: BTreeSet<WorkerName>,
    /// The containers that have been asked to leave, which cannot be taken back.
    pub leaving: BTreeSet<String>,
    /// What each worker last ran in.
    pub images: BTreeMap<WorkerName, Deployment>,
    /// For each deployed lock, its image's file. None where that was the shipped one.
    pub files: BTreeMap<Digest, Option<String>>,
    pub rollout: Option<Rollout>,
    /// Oldest first.
    pub history: Vec<Entry>,
}

pub type Bindings = BTreeMap<WorkerName, Binding>;

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub gpu: String,
    /// So that the other workers keep their cores while this GPU is missing.
    pub numa_node: Option<u32>,
}

impl Journal {
    fn first() -> Result<Self> {
        let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
        let salt = hex::encode(random.map_err(Error::environment)?.expose());
        Ok(Self { salt, ..Self::default() })
    }

    /// What the hosts' journals say together of images and rollouts. Each comes with its host's part of
    /// the lab, and has the last word on those workers.
    pub(super) fn joint<'a>(parts: impl IntoIterator<Item = (&'a Lab, &'a Self)>) -> Self {
        let (mut joint, mut copies) = (Self::default(), Vec::new());
        for (lab, journal) in parts {
            for (name, deployment) in &journal.images {
                if lab.has(name) || !joint.images.contains_key(name) {
                    joint.images.insert(name.clone(), deployment.clone());
                }
            }
            joint.drained.extend(journal.drained.iter().cloned());
            joint.files.extend(journal.files.clone());
            journal.history.iter().for_each(|entry| joint.remember(entry.clone()));
            copies.extend(journal.rollout.iter().map(|rollout| (lab, rollout)));
        }
        joint.history.sort_by_key(|entry| entry.ended);
        let rollout = Rollout::joint(&copies).map(|it| it.in_view_of(&joint.history));
        Self { rollout, ..joint }
    }

    /// A rollout that was killed between two hosts' last writes ends a second time.
    pub(super) fn remember(&mut self, entry: Entry) {
        self.history.retain(|it| it.began != entry.began);
        self.history.push(entry);
    }

    /// Writes go to two files in turn, so one that is cut off leaves the one before it.
    fn newest(files: &[String]) -> Result<Self> {
        let whole = files.iter().flat_map(|text| serde_json::from_str::<Value>(text));
        match whole.max_by_key(|journal| journal["serial"].as_u64()) {
            Some(journal) => Self::from_json(journal),
            None if files.len() < 2 => Self::first(),
            None => Err(Error::environment("it is damaged").hint(
                "remove that volume and its container; `up` then binds the names afresh, and none is drained",
            )),
        }
    }
}

impl Fleet<'_> {
    /// Needs no lock.
    pub(super) async fn journal(&self) -> Result<Journal> {
        let name = self.journal_name();
        if !self.engine.has_own_volume(&name).await? {
            return Journal::first();
        }
        // Without the dot, Podman begins the names of a volume's files with a slash.
        let files = self.keeper().await?.download(&format!("{FOLDER}/."), read_files).await?;
        Journal::newest(&files.unwrap_or_default())
            .doing(format_args!("read the journal in {name}"))
    }

    /// Only under the lock.
    pub(super) async fn write_journal(&self, journal: &mut Journal) -> Result<()> {
        journal.serial += 1;
        let file = format!("{}.json", journal.serial % 2);
        self.keeper().await?.put(FOLDER, file, 0o600, journal.text()).await
    }

    /// Only under the lock.
    pub(super) async fn remove_journal(&self) -> Result<()> {
        if self.engine.has_own_volume(&self.journal_name()).await? {
            self.keeper().await?.remove().await?;
            self.engine.remove_volume(&self.journal_name()).await?;
        }
        Ok(())
    }

    pub(super) async fn amend(&self, change: impl FnOnce(&mut Journal)) -> Result<()> {
        let amend = async {
            let mut journal = self.journal().await?;
            change(&mut journal);
            self.write_journal(&mut journal).await
        };
        self.locked(amend).await
    }

    /// The container that has the journal's volume. It also keeps `docker volume prune` away.
    async fn keeper(&self) -> Result<Container> {
        let name = self.journal_name();
        let holder = match self.engine.find(&name).await? {
            Some(holder) => holder,
            None => {
                let mut spec = self.placeholder("journal").await?;
                let (path, labels) = (FOLDER.to_owned(), spec.labels.clone());
                spec.mounts.push(Mount::Volume { name, path, labels, read_only: false });
                match worker::try_claim(self.engine, spec).await? {
                    Ok(keeper) => return Ok(keeper),
                    Err(holder) => holder,
                }
            }
        };
        match holder.label(Label::Kind) {
            Some("journal") => Ok(self.engine.container(holder.id)),
            _ => Err(foreign(&holder.name)),
        }
    }

    /// Of the volume and of its keeper.
    fn journal_name(&self) -> String {
        format!("botyard-journal-{}", self.lab.name)
    }
}

fn read_files(archive: &mut dyn Read) -> Result<Vec<String>> {
    let mut files = Vec::new();
    read_tar(archive, |entry, content| {
        if matches!(entry.kind, Kind::File { .. }) {
            // A write can be cut off in the middle of a character.
            files.push(io::read_to_string(content).unwrap_or_default());
        }
        Ok(())
    })?;
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::rollout::Retreat;

    const FIRST: &str = include_str!("../../tests/formats/journal-1.json");
    const WITH_ROLLOUT: &str = include_str!("../../tests/formats/journal-1-rollout.json");

    fn newest(files: &[&str]) -> Result<Journal> {
        Journal::newest(&Vec::from_iter(files.iter().map(ToString::to_string)))
    }

    #[test]
    fn a_journal_of_version_1_opens_whole() {
        for text in [FIRST, WITH_ROLLOUT] {
            let journal = serde_json::from_str::<Value>(&newest(&[text]).unwrap().text()).unwrap();
            assert_eq!(journal, serde_json::from_str::<Value>(text).unwrap());
        }
    }

    #[test]
    fn an_upgrade_that_was_undone_without_a_host_does_not_go_on_when_that_returns() {
        let mut away = newest(&[WITH_ROLLOUT]).unwrap();
        let rollout = away.rollout.as_mut().unwrap();
        rollout.retreat = None;
        let retreat = Some(Retreat::Failure { why: "a test broke".to_owned() });
        let undone = Rollout { retreat: retreat.clone(), ..rollout.clone() };
        let there = Journal { history: vec![undone.into()], ..Journal::default() };
        let lab = toml::from_str("admin = 'me'\nmaster = 'master:1'").unwrap();
        let joint = Journal::joint([(&lab, &there), (&lab, &away)]);
        assert_eq!(joint.rollout.unwrap().retreat, retreat);
    }

    #[test]
    fn a_write_that_is_cut_off_anywhere_leaves_the_one_before() {
        let next = FIRST.trim().replace("\"serial\": 7", "\"serial\": 8");
        assert_eq!(newest(&[&next, FIRST]).unwrap().serial, 8);
        for length in 0..next.len() {
            assert_eq!(newest(&[&next[..length], FIRST]).unwrap().serial, 7);
            assert_eq!(newest(&[&next[..length]]).unwrap().serial, 0);
        }
    }

    #[test]
    fn a_newer_or_ruined_journal_is_not_taken_for_an_empty_one() {
        let newer = FIRST.replace("\"version\": 1", "\"version\": 2");
        assert!(newest(&[&newer]).unwrap_err().report().contains("format version 2"));
        assert!(newest(&["", "{"]).unwrap_err().report().contains("damaged"));
    }
}
