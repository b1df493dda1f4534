//! The GPU and the share of its host that each of a lab's names has, or would get from `up`.

use std::collections::BTreeMap;
use std::path::Path;

use super::bind::{Seat, bind};
use super::{Fleet, Site};
use crate::config::{Directory, GpuArch, Loaded, Profile, WorkerName};
use crate::error::Result;
use crate::host::Host;
use crate::worker::{self, Demand};

pub struct Placement {
    pub arch: Option<GpuArch>,
    pub jobs: usize,
}

pub type Placements = BTreeMap<WorkerName, Placement>;

impl Site {
    /// Leaves out the spare names, and the names of a host that does not answer. Changes nothing.
    pub async fn placements(&self, directory: &Directory, gpu_root: &Path) -> Result<Placements> {
        let place = async |fleet: &Fleet<'_>| fleet.placements(directory, gpu_root).await;
        Ok(self.each(&self.fleets(), place).await?.into_iter().flatten().collect())
    }
}

impl Fleet<'_> {
    async fn placements(&self, directory: &Directory, gpu_root: &Path) -> Result<Placements> {
        let (host, mut journal) =
            tokio::try_join!(Host::read(&self.engine.link, gpu_root), self.journal())?;
        let groups = &self.lab.workers;
        let profiles = (0..groups.len()).map(|index| directory.profile_of(self.lab, index));
        let profiles = profiles.collect::<Result<Vec<_>>>()?;
        // A group whose GPUs are not here is left out, and must not take the other groups with it.
        let is_here = |profile: &Loaded<Profile>| {
            profile.devices().is_none_or(|wish| host.gpus.iter().any(|gpu| worker::fits(wish, gpu)))
        };
        let devices =
            Vec::from_iter(profiles.iter().map(|it| it.devices().filter(|_| is_here(it))));
        let seats = bind(self.lab, &devices, &host, &mut journal.devices)?;

        let members = std::iter::zip(groups, &profiles)
            .filter(|(_, profile)| is_here(profile))
            .flat_map(|(group, profile)| group.names.iter().map(move |name| (name, profile)));
        let seated =
            Vec::from_iter(members.filter(|(name, _)| !matches!(seats[*name], Seat::Spare)));
        let demands = seated.iter().map(|(name, profile)| Demand {
            node: journal.devices.get(*name).and_then(|binding| binding.numa_node),
            limits: &profile.limits,
        });
        let shares = worker::divide(&host, &Vec::from_iter(demands), &mut Vec::new());
        let place = |((name, _), share): ((&WorkerName, _), worker::Share)| {
            let arch = match &seats[name] {
                Seat::Taken(Some(gpu)) => gpu.arch.clone(),
                _ => None,
            };
            (name.clone(), Placement { arch, jobs: share.jobs })
        };
        Ok(seated.into_iter().zip(shares).map(place).collect())
    }
}
