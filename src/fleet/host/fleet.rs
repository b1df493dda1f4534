//! The connections to all of a lab's hosts. botyard works on the hosts concurrently. A host that fails is
//! reported, and the others go on.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::connection::HostConnection;
use crate::config::{Address, Directory, Lab, Loaded};
use crate::engine::Engine;
use crate::error::{Error, Fault, Result};
use crate::fleet::state::{JournalBackup, JournalBackups};
use crate::link::Link;
use crate::ui;

pub struct Fleet {
    pub lab: Loaded<Lab>,
    /// The hosts that the command is for. Each host has its "part": a copy of the lab that has only
    /// that host's groups.
    pub parts: BTreeMap<Address, Loaded<Lab>>,
    /// Where workers used to run. An entry means that the host has left `lab.toml`, or that the lab
    /// has been renamed. Each lab here has the name that was used on that host, and no groups.
    former: Vec<(Address, Loaded<Lab>)>,
    /// Maps each former address that reaches the engine of a current host to that host's current address.
    aliases: BTreeMap<Address, Address>,
    pub backups: JournalBackups,
    /// The hosts that answered, and their engines in the same order.
    answered: Vec<Address>,
    engines: Vec<Engine>,
    failures: RefCell<BTreeMap<Address, Error>>,
}

impl Fleet {
    /// Connects to the hosts in `only`, or else to every current and former host of the lab.
    pub async fn connect(
        directory: &Directory,
        lab: Loaded<Lab>,
        only: Option<BTreeSet<Address>>,
    ) -> Result<Self> {
        let backups = JournalBackups::of(directory);
        let hosts = only.clone().map_or_else(|| lab.hosts(), Ok)?;
        let is_former = |backup: &JournalBackup| match hosts.contains(&backup.host) {
            true => backup.lab != lab.name,
            false => only.is_none(),
        };
        let former = backups.all().into_iter().filter(is_former);
        let mut fleet = Self {
            parts: hosts.iter().map(|host| (host.clone(), lab.part_on(host))).collect(),
            former: former.map(|backup| (backup.host, lab.without_workers(backup.lab))).collect(),
            aliases: BTreeMap::new(),
            backups,
            answered: Vec::new(),
            engines: Vec::new(),
            failures: RefCell::default(),
            lab,
        };
        let addresses =
            BTreeSet::from_iter(hosts.iter().chain(fleet.former.iter().map(|(host, _)| host)));
        let engines = join_all(addresses.into_iter().map(|host| fleet.connect_to(host))).await;
        (fleet.answered, fleet.engines) =
            engines.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        fleet.aliases = fleet.find_aliases().await?;
        Ok(fleet)
    }

    async fn connect_to(&self, host: &Address) -> Result<Option<(Address, Engine)>> {
        match async { Engine::connect(&Link::open(host).await?).await }.await {
            // A host is often removed from `lab.toml` because it has died. Such a host must not make
            // every later command fail.
            Err(error) if !self.parts.contains_key(host) => {
                ui::warn(format_args!(
                    "{host} has left lab.toml, and may still run workers: {error}\n\
                     hint: if the host is gone for good, run `botyard down --host {host} --forget`"
                ));
                Ok(None)
            }
            engine => self.tolerate(host, engine.map(|engine| (host.clone(), engine))),
        }
    }

    /// Finds addresses that reach the same engine. Without this check, botyard would connect through
    /// one address, see the other address's workers as no longer listed, and remove them.
    async fn find_aliases(&self) -> Result<BTreeMap<Address, Address>> {
        let (mut first_addresses, mut aliases) = (BTreeMap::new(), BTreeMap::new());
        if self.engines.len() < 2 {
            return Ok(aliases);
        }
        let identify = async |host: &HostConnection<'_>| {
            let Engine { link, name, data_root, .. } = host.engine;
            let boot = link.sh("cat /proc/sys/kernel/random/boot_id", &[]).await?;
            Ok(((boot, name.clone(), data_root.clone()), host.address.clone()))
        };
        for (identity, address) in self.each(&self.all_hosts(), identify).await? {
            let first = first_addresses.entry(identity).or_insert_with(|| address.clone());
            if *first == address {
                continue;
            }
            if let Some(part) = self.parts.get(&address) {
                let error = Error::input(format!("{first} and {address} are the same engine"));
                return Err(part.error_at_group(
                    0,
                    "host",
                    error.hint("write the host's address in one way"),
                ));
            }
            aliases.insert(address, first.clone());
        }
        Ok(aliases)
    }

    /// Returns the hosts in `parts` that have not failed.
    pub fn hosts(&self) -> Vec<HostConnection<'_>> {
        let working = self.parts.keys().filter(|host| self.failure(host).is_none());
        working.filter_map(|host| self.host(host)).collect()
    }

    /// Returns None if the host has never answered.
    pub fn host(&self, address: &Address) -> Option<HostConnection<'_>> {
        let renamed = self.former_places().find(|(host, _)| *host == address);
        let host = self.connection(address, self.parts.get(address)?)?;
        Some(HostConnection { is_former: false, renamed_from: renamed.map(|(_, lab)| lab), ..host })
    }

    /// Returns a connection for each reachable host that has left `lab.toml`, and for each former name of the lab.
    pub fn former_hosts(&self) -> Vec<HostConnection<'_>> {
        let working = self.former_places().filter(|(host, _)| self.failure(host).is_none());
        working.filter_map(|(host, lab)| self.connection(host, lab)).collect()
    }

    /// Returns the current hosts, followed by the former ones.
    pub fn all_hosts(&self) -> Vec<HostConnection<'_>> {
        [self.hosts(), self.former_hosts()].concat()
    }

    /// Removes the backups of the former hosts that answered. The caller has removed those hosts' workers.
    pub fn forget_former_hosts(&self) -> Result<()> {
        let mut answered = self.former.iter().filter(|(host, _)| self.answered.contains(host));
        answered.try_for_each(|(host, lab)| self.backups.remove(host, &lab.name))
    }

    fn former_places(&self) -> impl Iterator<Item = (&Address, &Loaded<Lab>)> {
        let places =
            self.former.iter().map(|(host, lab)| (self.aliases.get(host).unwrap_or(host), lab));
        places.filter(|(host, lab)| lab.name != self.lab.name || !self.parts.contains_key(host))
    }

    fn connection<'a>(
        &'a self,
        address: &Address,
        lab: &'a Loaded<Lab>,
    ) -> Option<HostConnection<'a>> {
        let (address, engine) =
            self.answered.iter().zip(&self.engines).find(|(host, _)| *host == address)?;
        let (peers, backups) = (&self.engines, &self.backups);
        Some(HostConnection {
            address,
            engine,
            peers,
            lab,
            is_former: true,
            renamed_from: None,
            backups,
        })
    }

    pub fn failure(&self, host: &Address) -> Option<Error> {
        self.failures.borrow().get(host).cloned()
    }

    pub fn failures(&self) -> BTreeMap<Address, Error> {
        self.failures.borrow().clone()
    }

    /// Returns the absent hosts: those that `lab.toml` lists, but that have failed or that the
    /// command is not for.
    pub fn absent_hosts(&self) -> BTreeSet<Address> {
        let hosts = self.lab.workers.iter().flat_map(|group| group.address());
        hosts
            .filter(|host| !self.parts.contains_key(host) || self.failure(host).is_some())
            .collect()
    }

    /// Runs `work` for each host concurrently, and returns the results of the hosts that did not fail. One
    /// host's failure never cancels the work on another host.
    pub async fn each<'f, 'i, I: AsRef<HostConnection<'f>>, T>(
        &self,
        hosts: &'i [I],
        work: impl AsyncFn(&'i I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let on_host = async |host: &'i I| {
            let HostConnection { address, engine, .. } = host.as_ref();
            match Box::pin(work(host)).await {
                Ok(value) => Ok(Some(value)),
                Err(error) => self.tolerate(address, Err(engine.link.explain(error).await)),
            }
        };
        join_all(hosts.iter().map(on_host))
            .await
            .into_iter()
            .filter_map(Result::transpose)
            .collect()
    }

    /// Reports and records a host's failure, and returns None so that the command goes on without the host.
    ///
    /// Bad input ends the command, and so does the failure of the command's only host. But if that
    /// host is remote and has never answered, the command continues, and reports the host's workers
    /// as unknown.
    pub fn tolerate<T>(&self, host: &Address, outcome: Result<T>) -> Result<Option<T>> {
        let has_answered = self.answered.contains(host);
        let is_only_host = self.parts.len() == 1 && self.parts.contains_key(host);
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) if is_only_host && (has_answered || *host == Address::Local) => {
                return Err(error);
            }
            Err(error) => error.on(host),
        };
        if error.fault == Fault::Input {
            return Err(error);
        }
        ui::say(error.report());
        self.failures.borrow_mut().insert(host.clone(), error);
        Ok(None)
    }
}
