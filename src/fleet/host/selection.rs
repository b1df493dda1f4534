//! Resolves the workers' names that a user typed.

use std::collections::BTreeSet;

use super::connection::HostConnection;
use super::fleet::Fleet;
use crate::config::{Address, Directory, Lab, Loaded, WorkerName};
use crate::error::{Error, Result};
use crate::fleet::state::JournalBackups;
use crate::ui;

/// The workers that a command is for. They include workers that have left `lab.toml` but have a container.
pub struct WorkerSelection<'a> {
    pub names: BTreeSet<WorkerName>,
    /// The reachable hosts that have any of the workers.
    pub hosts: Vec<SelectedHost<'a>>,
}

pub struct SelectedHost<'a> {
    pub connection: HostConnection<'a>,
    pub names: Vec<WorkerName>,
}

impl<'a> AsRef<HostConnection<'a>> for SelectedHost<'a> {
    fn as_ref(&self) -> &HostConnection<'a> {
        &self.connection
    }
}

fn is_called(name: &WorkerName, typed: &str) -> bool {
    name.eq_ignore_ascii_case(typed.trim())
}

impl<'a> WorkerSelection<'a> {
    /// Selects the workers whose names the user typed, or every worker if `typed` is empty.
    pub async fn find(fleet: &'a Fleet, typed: &[String]) -> Result<Self> {
        let list = async |&connection: &HostConnection<'a>| {
            let unlisted =
                connection.containers().await?.into_keys().filter(|name| !connection.lab.has(name));
            let names = connection.lab.names().cloned().chain(unlisted).collect();
            Ok(SelectedHost { connection, names })
        };
        let mut hosts = fleet.each(&fleet.all_hosts(), list).await?;
        let listed = fleet.parts.values().flat_map(|part| part.names());
        let mut names =
            BTreeSet::from_iter(listed.chain(hosts.iter().flat_map(|host| &host.names)).cloned());

        if let Some(word) =
            typed.iter().find(|word| !names.iter().any(|name| is_called(name, word)))
        {
            let place = match Vec::from_iter(fleet.parts.keys())[..] {
                [host] if !fleet.absent_hosts().is_empty() => format!(" on {host}"),
                _ => String::new(),
            };
            return Err(Error::input(format!("the lab has no worker called `{word}`{place}"))
                .hint(ui::choices(word, &Vec::from_iter(names.iter().map(|name| &**name)))));
        }
        names.retain(|name| typed.is_empty() || typed.iter().any(|word| is_called(name, word)));
        hosts.iter_mut().for_each(|host| host.names.retain(|name| names.contains(name)));
        hosts.retain(|host| !host.names.is_empty());
        Ok(Self { names, hosts })
    }

    /// Returns the selected workers on one of the lab's current hosts, or None if that host has none.
    pub fn names_on(&self, host: &HostConnection) -> Option<Vec<WorkerName>> {
        let selected =
            self.hosts.iter().find(|selected| selected.connection.address == host.address);
        selected
            .filter(|selected| !selected.connection.is_former)
            .map(|selected| selected.names.clone())
    }

    /// Returns the hosts on which `lab.toml` lists the workers in `typed`. Returns None if every host
    /// must be asked: `typed` is empty, or one of its workers is not listed, or last ran on another host.
    pub fn hosts_of(
        directory: &Directory,
        lab: &Loaded<Lab>,
        typed: &[String],
    ) -> Result<Option<BTreeSet<Address>>> {
        let is_typed = |name: &WorkerName| typed.iter().any(|word| is_called(name, word));
        let mut hosts = lab.hosts()?;
        hosts.retain(|host| lab.part_on(host).names().any(is_typed));
        let are_listed = typed.iter().all(|word| lab.names().any(|name| is_called(name, word)));
        let mut backups = JournalBackups::of(directory).all().into_iter();
        let has_moved = backups.any(|backup| {
            !hosts.contains(&backup.host) && backup.journal.images.keys().any(is_typed)
        });
        Ok(Some(hosts).filter(|_| !typed.is_empty() && are_listed && !has_moved))
    }
}
