//! Assigns a device, and a share of the host's cores and memory, to each worker name in a lab. A name
//! keeps its device, even while the device is missing.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::config::{GpuSelector, Group, Lab, Loaded, Profile, WorkerName};
use crate::error::{Error, Result};
use crate::fleet::state::{Binding, Bindings};
use crate::host::{Gpu, Host};
use crate::ui;
use crate::worker::{self, ResourceRequest, Share};

#[derive(Clone, Debug)]
pub enum DeviceAssignment {
    /// The worker can run. `gpu` is None if the worker's profile takes no GPU.
    Usable { gpu: Option<Box<Gpu>>, share: Share },
    /// The worker's GPU is missing or broken. The worker keeps its share, so that no other share changes.
    Unusable { reason: String, share: Share },
    /// The group has more names than the host has devices.
    Spare,
}

pub type DeviceAssignments = BTreeMap<WorkerName, DeviceAssignment>;

/// Assigns a device to each worker name in `groups`. Each entry of `groups` is a group's index in `lab`,
/// with that group's profile. A name that gets a GPU for the first time is added to `bindings`.
pub fn assign_devices(
    lab: &Loaded<Lab>,
    groups: &[(usize, &Profile)],
    host: &Host,
    bindings: &mut Bindings,
    warnings: &mut Vec<String>,
) -> Result<DeviceAssignments> {
    let (mut assignments, mut workers, mut taken) = (BTreeMap::new(), Vec::new(), HashSet::new());
    for &(index, profile) in groups {
        let group = &lab.workers[index];
        let Some(selector) = profile.devices() else {
            bindings.retain(|name, _| !group.names.contains(name));
            workers.extend(group.names.iter().map(|name| (name, profile, Ok(None))));
            continue;
        };
        let gpus = GroupGpus::new(group, selector, host);
        if let Some(gpu) = gpus.usable().find(|gpu| !taken.insert(gpu.id.clone())) {
            let error = Error::input(format!("two groups take the GPU {}", gpu.id))
                .hint("tell the groups apart with `device` or `arch`");
            return Err(lab.error_at_group(index, "device", error));
        }
        gpus.bind(bindings).map_err(|(key, error)| lab.error_at_group(index, key, error))?;
        for name in &group.names {
            match bindings.get(name) {
                Some(binding) => workers.push((name, profile, gpus.usable_gpu(binding).map(Some))),
                None => drop(assignments.insert(name.clone(), DeviceAssignment::Spare)),
            }
        }
    }

    let demands = workers.iter().map(|(name, profile, _)| ResourceRequest {
        node: bindings.get(*name).and_then(|binding| binding.numa_node),
        limits: &profile.limits,
    });
    let shares = worker::divide(host, &Vec::from_iter(demands), warnings);
    for ((name, _, gpu), share) in workers.into_iter().zip(shares) {
        let assignment = match gpu {
            Ok(gpu) => DeviceAssignment::Usable { gpu, share },
            Err(reason) => DeviceAssignment::Unusable { reason, share },
        };
        assignments.insert(name.clone(), assignment);
    }
    Ok(assignments)
}

/// An error in a group of `lab.toml`, paired with the TOML key that the error should point at.
type KeyError = (&'static str, Error);

/// The host's GPUs, matched against one group.
struct GroupGpus<'a> {
    group: &'a Group,
    selector: GpuSelector,
    host: &'a Host,
    /// The host's GPUs. A GPU whose driver reports no architecture has the group's `arch`.
    gpus: Vec<Gpu>,
    positions: HashMap<&'a str, usize>,
    /// For each entry of the group's `device` list, the indices in `gpus` of the GPUs that match the
    /// entry.
    listed: Vec<Vec<usize>>,
    /// For each GPU, whether the group takes the GPU.
    is_selected: Vec<bool>,
}

impl<'a> GroupGpus<'a> {
    fn new(group: &'a Group, selector: &GpuSelector, host: &'a Host) -> Self {
        let (mut selector, mut gpus) = (selector.clone(), host.gpus.clone());
        if let Some(arch) = &group.arch {
            selector.arch = vec![arch.clone()];
            gpus.iter_mut().for_each(|gpu| gpu.arch = gpu.arch.take().or(Some(arch.clone())));
        }
        let fitting = Vec::from_iter(
            (0..gpus.len()).filter(|at| worker::matches_selector(&selector, &gpus[*at])),
        );
        let listed = Vec::from_iter(group.device.iter().map(|entry| {
            let is_named = Gpu::matcher(entry);
            Vec::from_iter(fitting.iter().copied().filter(|at| is_named(&gpus[*at])))
        }));
        let mut is_selected = vec![false; gpus.len()];
        for at in if listed.is_empty() { fitting } else { listed.concat() } {
            is_selected[at] = true;
        }
        let positions = host.gpus.iter().enumerate().map(|(at, gpu)| (&*gpu.id, at)).collect();
        Self { group, selector, host, gpus, positions, listed, is_selected }
    }

    fn selected(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus
            .iter()
            .zip(&self.is_selected)
            .filter_map(|(gpu, is_selected)| is_selected.then_some(gpu))
    }

    fn usable(&self) -> impl Iterator<Item = &Gpu> {
        self.selected().filter(|gpu| gpu.problem.is_none())
    }

    /// Returns the bound GPU, and whether the group still takes that GPU. Returns None if the GPU is missing.
    fn find(&self, binding: &Binding) -> Option<(&Gpu, bool)> {
        self.positions.get(&*binding.gpu).map(|at| (&self.gpus[*at], self.is_selected[*at]))
    }

    fn usable_gpu(&self, binding: &Binding) -> Result<Box<Gpu>, String> {
        match self.find(binding) {
            None => Err(format!("its GPU {} is missing", binding.gpu)),
            Some((Gpu { id, problem: Some(problem), .. }, _)) => Err(format!("{id}: {problem}")),
            Some((gpu, _)) => Ok(Box::new(gpu.clone())),
        }
    }

    fn bind(&self, bindings: &mut Bindings) -> Result<(), KeyError> {
        // A broken GPU may not report its architecture, and then does not match the group's selector.
        // Such a GPU stays bound anyway.
        let is_deselected =
            |(gpu, is_selected): (&Gpu, bool)| gpu.problem.is_none() && !is_selected;
        for name in &self.group.names {
            if bindings.get(name).and_then(|binding| self.find(binding)).is_some_and(is_deselected)
            {
                bindings.remove(name);
            }
        }
        self.bind_in_listed_order(bindings)?;
        self.bind_new_gpus(bindings)?;
        self.require_listed_gpus(bindings)
    }

    /// If the `device` list has one GPU for each name, binds the first name to the first GPU, and so on.
    fn bind_in_listed_order(&self, bindings: &mut Bindings) -> Result<(), KeyError> {
        let names = &self.group.names;
        if self.listed.len() != names.len() || self.listed.iter().any(|gpus| gpus.len() > 1) {
            return Ok(());
        }
        let mut seen = HashSet::new();
        for (name, positions) in names.iter().zip(&self.listed) {
            let Some(gpu) = positions.first().map(|at| &self.gpus[*at]) else { continue };
            if !seen.insert(&gpu.id) {
                return Err(("device", Error::input(format!("two names take the GPU {}", gpu.id))));
            }
            bind_name(bindings, name, gpu);
        }
        Ok(())
    }

    /// Binds each usable GPU that is still unbound to the group's first free name.
    fn bind_new_gpus(&self, bindings: &mut Bindings) -> Result<(), KeyError> {
        let names = &self.group.names;
        let bound: HashSet<String> = names
            .iter()
            .flat_map(|name| bindings.get(name))
            .map(|binding| binding.gpu.clone())
            .collect();
        let free = Vec::from_iter(names.iter().filter(|name| !bindings.contains_key(name)));
        let mut free = free.into_iter();
        for gpu in self.usable().filter(|gpu| !bound.contains(&gpu.id)) {
            let name = free.next().ok_or_else(|| ("names", self.no_free_name(gpu, bindings)))?;
            bind_name(bindings, name, gpu);
        }
        Ok(())
    }

    /// Fails if no name of the group is bound to a GPU, or if an entry of `device` matches no GPU. One
    /// unmatched entry is allowed for each bound GPU that is missing or no longer matches the group.
    fn require_listed_gpus(&self, bindings: &Bindings) -> Result<(), KeyError> {
        let bound = Vec::from_iter(self.group.names.iter().flat_map(|name| bindings.get(name)));
        let has_gone = |binding: &&&Binding| !matches!(self.find(binding), Some((_, true)));
        let mut unmatched =
            self.group.device.iter().zip(&self.listed).filter(|(_, gpus)| gpus.is_empty());
        let mistake = unmatched.nth(bound.iter().filter(has_gone).count());
        if mistake.is_none() && !bound.is_empty() {
            return Ok(());
        }
        let entry = mistake.map(|(entry, _)| entry.to_string());
        let broken = self.selected().next().filter(|_| entry.is_none());
        Err(("device", worker::no_match(&self.selector, entry.as_ref(), broken, self.host)))
    }

    fn no_free_name(&self, gpu: &Gpu, bindings: &Bindings) -> Error {
        let names = &self.group.names;
        let mut bound = names.iter().flat_map(|name| Some((name, bindings.get(name)?)));
        match bound.find(|(_, binding)| self.find(binding).is_none()) {
            Some((name, missing)) => Error::input(format!(
                "no name is free for the GPU {}: {name} stays with {}, which is missing",
                gpu.id, missing.gpu
            ))
            .hint("if the card has moved, give `device` a list with one id for each name"),
            None => Error::input(format!(
                "more devices than names: the group has {} and {}, so no name is left for {}",
                ui::count(self.usable().count(), "GPU"),
                ui::count(names.len(), "name"),
                gpu.id
            ))
            .hint("register more names, or choose among the GPUs with `device`"),
        }
    }
}

fn bind_name(bindings: &mut Bindings, name: &WorkerName, gpu: &Gpu) {
    bindings.retain(|_, binding| binding.gpu != gpu.id);
    bindings.insert(name.clone(), Binding { gpu: gpu.id.clone(), numa_node: gpu.numa_node });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Directory;

    /// Returns the PCI bus of the GPU that each of the workers `a`, `b` and `c` gets, on a host with a
    /// GPU on each of `buses`. A worker whose GPU is missing shows as `!`, and a spare worker as `-`.
    fn assign(more: &str, buses: &[u8], bindings: &mut Bindings) -> String {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            "admin = 'me'\nmaster = 'm:1'\n[[workers]]\nprofile = 'hip'\npassword-file = 'p'\n\
             names = ['a', 'b', 'c']\n{more}"
        );
        std::fs::write(folder.path().join("lab.toml"), text).unwrap();
        let directory = Directory::open(folder.path()).unwrap();
        let lab = directory.lab().unwrap();
        let profile = directory.profile_of(&lab, 0).unwrap();
        let groups = Vec::from_iter((0..lab.workers.len()).map(|index| (index, &profile.value)));
        let gpu = |bus: &u8| {
            let id = format!("0000:0{bus}:00.0");
            serde_json::from_value(json!({"id": id, "pci": id, "vendor": "amd"})).unwrap()
        };
        let gpus = buses.iter().map(gpu).collect();
        let host = Host { gpus, cpus: vec![0, 1, 2, 3], memory: 8 << 30, ..Host::default() };
        let show = |assignment: &DeviceAssignment| match assignment {
            DeviceAssignment::Usable { gpu, .. } => gpu.as_ref().unwrap().id[6..7].to_owned(),
            DeviceAssignment::Unusable { .. } => "!".to_owned(),
            DeviceAssignment::Spare => "-".to_owned(),
        };
        match assign_devices(&lab, &groups, &host, bindings, &mut Vec::new()) {
            Ok(assignments) => assignments.values().map(show).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_name_stays_with_its_device_while_others_come_and_go() {
        let bindings = &mut Bindings::new();
        assert_eq!(assign("", &[2, 3], bindings), "23-");
        assert_eq!(assign("", &[3], bindings), "!3-");
        assert_eq!(assign("", &[], bindings), "!!-");
        assert_eq!(assign("", &[1, 2, 3], bindings), "231");
        assert!(
            assign("", &[1, 3, 4], bindings)
                .contains("a stays with 0000:02:00.0, which is missing")
        );
    }

    #[test]
    fn a_list_with_one_device_for_each_name_binds_them_in_its_order() {
        let (bindings, list) = (&mut Bindings::new(), "device = ['04:00.0', '03:00.0', '01:00.0']");
        assert_eq!(assign("", &[1, 2, 3], bindings), "123");
        assert_eq!(assign(list, &[1, 3, 4, 5], bindings), "431");
        assert_eq!(assign(list, &[1, 4, 5], bindings), "4!1");
        assert_eq!(assign("device = '01:00.0'", &[1, 3, 4], bindings), "--1");
    }

    #[test]
    fn names_that_cannot_be_bound_are_refused() {
        let other = "[[workers]]\nprofile = 'hip'\npassword-file = 'p'\nnames = ['d']";
        for (more, buses, complaint) in [
            ("", &[1, 2, 3, 4][..], "more devices than names"),
            ("", &[], "the host has no GPU"),
            (other, &[1], "two groups take the GPU 0000:01:00.0"),
            ("device = ['01:00.0', '02:00.0', '01:00.0']", &[1, 2], "two names take"),
            ("device = ['01:00.0', '09:00.0']", &[1, 2], "`09:00.0` is asked for"),
        ] {
            let said = assign(more, buses, &mut Bindings::new());
            assert!(said.contains(complaint), "{said}");
        }
    }
}
