//! A lab's hosts, worked on all at once. One that fails is reported, and the others go on without it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::Fleet;
use crate::config::{Address, Lab, Loaded};
use crate::engine::Engine;
use crate::error::{Error, Fault, Result};
use crate::link::Link;
use crate::ui;

pub struct Site {
    pub lab: Loaded<Lab>,
    /// The hosts that were asked for, each with its part of the lab.
    pub parts: BTreeMap<Address, Loaded<Lab>>,
    /// Of those that answered, in the same order.
    reached: Vec<Address>,
    engines: Vec<Engine>,
    failures: RefCell<BTreeMap<Address, Error>>,
}

impl Site {
    pub async fn open(lab: Loaded<Lab>, hosts: BTreeSet<Address>) -> Result<Self> {
        let parts = hosts.iter().map(|host| (host.clone(), lab.part_on(host))).collect();
        let (reached, engines, failures) = Default::default();
        let mut site = Self { lab, parts, reached, engines, failures };
        let connect = async |host: &Address| {
            let engine = async { Engine::connect(&Link::open(host).await?).await };
            site.go_without(host, engine.await.map(|engine| (host.clone(), engine)))
        };
        let answers: Result<Vec<_>> =
            join_all(hosts.iter().map(connect)).await.into_iter().collect();
        (site.reached, site.engines) = answers?.into_iter().flatten().unzip();
        site.refuse_twins().await.map(|()| site)
    }

    /// Each would take the other's workers for ones that have left the file.
    async fn refuse_twins(&self) -> Result<()> {
        if self.engines.len() < 2 {
            return Ok(());
        }
        let identify = async |fleet: &Fleet<'_>| {
            let Engine { link, name, data_root, .. } = fleet.engine;
            let boot = link.sh("cat /proc/sys/kernel/random/boot_id", &[]).await?;
            Ok(((boot, name.clone(), data_root.clone()), fleet.host.clone()))
        };
        let mut seen = BTreeMap::new();
        for (identity, host) in &self.each(&self.fleets(), identify).await? {
            if let Some(twin) = seen.insert(identity, host) {
                let error = Error::input(format!("{twin} and {host} are the same engine"));
                return Err(self.parts[host].blame(
                    0,
                    "host",
                    error.hint("write its address in one way"),
                ));
            }
        }
        Ok(())
    }

    /// Of the hosts that have not failed.
    pub fn fleets(&self) -> Vec<Fleet<'_>> {
        let working = self.parts.keys().filter(|host| self.failure(host).is_none());
        working.filter_map(|host| self.fleet(host)).collect()
    }

    /// None if the host has never answered.
    pub(super) fn fleet(&self, host: &Address) -> Option<Fleet<'_>> {
        let (host, engine) = self.reached.iter().zip(&self.engines).find(|(it, _)| *it == host)?;
        Some(Fleet { host, engine, peers: &self.engines, lab: &self.parts[host] })
    }

    pub fn failure(&self, host: &Address) -> Option<Error> {
        self.failures.borrow().get(host).cloned()
    }

    pub fn failures(&self) -> BTreeMap<Address, Error> {
        self.failures.borrow().clone()
    }

    /// The lab's hosts that have failed, or were not asked for.
    pub fn absent(&self) -> BTreeSet<Address> {
        let hosts = self.lab.workers.iter().flat_map(|group| group.address());
        hosts
            .filter(|host| !self.parts.contains_key(host) || self.failure(host).is_some())
            .collect()
    }

    /// Gives what came of it where it did not fail. Nothing that has begun is cut short.
    pub async fn each<'f, 'i, I: AsRef<Fleet<'f>>, T>(
        &self,
        items: &'i [I],
        work: impl AsyncFn(&'i I) -> Result<T>,
    ) -> Result<Vec<T>> {
        let one = async |item: &'i I| {
            let Fleet { host, engine, .. } = item.as_ref();
            match work(item).await {
                Ok(value) => Ok(Some(value)),
                Err(error) => self.go_without(host, Err(engine.link.explain(error).await)),
            }
        };
        let outcomes: Result<Vec<_>> = join_all(items.iter().map(one)).await.into_iter().collect();
        Ok(outcomes?.into_iter().flatten().collect())
    }

    /// Bad input ends a command, and so does the failure of its only host. But if that is a remote one
    /// that has not answered, there are still its workers to report.
    pub(super) fn go_without<T>(&self, host: &Address, outcome: Result<T>) -> Result<Option<T>> {
        let is_away = *host != Address::Local && !self.reached.contains(host);
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) if self.parts.len() == 1 && !is_away => return Err(error),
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
