//! Gives each of a lab's names its device. A name that has one keeps it, there or not.

use std::collections::{BTreeMap, HashSet};

use super::journal::{Binding, Bindings};
use crate::config::{GpuSelector, Group, Lab, Line, Loaded, WorkerName};
use crate::error::{Error, Result};
use crate::host::{Gpu, Host};
use crate::{ui, worker};

#[derive(Clone, Debug)]
pub enum Seat {
    /// With no device, if the profile takes none.
    Taken(Option<Box<Gpu>>),
    /// What is wrong with its device.
    Unfit(String),
    /// The group has more names than the host has devices.
    Spare,
}

/// `devices` has those that each group's profile takes.
pub fn bind(
    lab: &Loaded<Lab>,
    devices: &[Option<&GpuSelector>],
    host: &Host,
    bindings: &mut Bindings,
) -> Result<BTreeMap<WorkerName, Seat>> {
    let (mut seats, mut taken) = (BTreeMap::new(), HashSet::new());
    for (index, (group, wish)) in lab.workers.iter().zip(devices).enumerate() {
        let Some(wish) = wish else {
            bindings.retain(|name, _| !group.names.contains(name));
            seats.extend(group.names.iter().map(|name| (name.clone(), Seat::Taken(None))));
            continue;
        };
        let choice = Choice::new(group, wish, host);
        if let Some(gpu) = choice.usable().find(|gpu| !taken.insert(gpu.id.clone())) {
            let error = Error::input(format!("two groups take the GPU {}", gpu.id))
                .hint("tell them apart with `device` or `arch`");
            return Err(lab.blame(index, "device", error));
        }
        choice.bind(bindings).map_err(|(key, error)| lab.blame(index, key, error))?;
        seats
            .extend(group.names.iter().map(|name| (name.clone(), choice.seat(bindings.get(name)))));
    }
    Ok(seats)
}

/// The host's devices as one group sees them.
struct Choice<'a> {
    group: &'a Group,
    wish: GpuSelector,
    host: &'a Host,
    gpus: Vec<Gpu>,
}

impl<'a> Choice<'a> {
    fn new(group: &'a Group, wish: &GpuSelector, host: &'a Host) -> Self {
        let (mut wish, mut gpus) = (wish.clone(), host.gpus.clone());
        if let Some(arch) = &group.arch {
            wish.arch = vec![arch.clone()];
            gpus.iter_mut().for_each(|gpu| gpu.arch = gpu.arch.take().or(Some(arch.clone())));
        }
        Self { group, wish, host, gpus }
    }

    fn wants(&self, gpu: &Gpu) -> bool {
        let words = &self.group.device;
        worker::fits(&self.wish, gpu)
            && (words.is_empty() || words.iter().any(|it| gpu.answers_to(it)))
    }

    fn usable(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| self.wants(gpu) && gpu.problem.is_none())
    }

    fn meant_by(&self, word: &Line) -> Vec<&Gpu> {
        self.gpus.iter().filter(|gpu| self.wants(gpu) && gpu.answers_to(word)).collect()
    }

    fn present(&self, binding: &Binding) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.id == binding.gpu)
    }

    /// An error comes with the key that it is about.
    fn bind(&self, bindings: &mut Bindings) -> Result<(), (&str, Error)> {
        let Group { names, device: words, .. } = self.group;
        // A device in trouble may not say what it is, and so may only seem unwanted.
        let is_dropped = |gpu: &Gpu| gpu.problem.is_none() && !self.wants(gpu);
        bindings
            .retain(|name, it| !(names.contains(name) && self.present(it).is_some_and(is_dropped)));

        let meant: Vec<Vec<&Gpu>> = words.iter().map(|word| self.meant_by(word)).collect();
        if meant.len() == names.len() && meant.iter().all(|gpus| gpus.len() <= 1) {
            let mut seen = HashSet::new();
            for (name, gpu) in
                names.iter().zip(&meant).filter_map(|(name, it)| Some((name, *it.first()?)))
            {
                if !seen.insert(&gpu.id) {
                    return Err((
                        "device",
                        Error::input(format!("two names take the GPU {}", gpu.id)),
                    ));
                }
                give(bindings, name, gpu);
            }
        }
        for gpu in self.usable() {
            if !names.iter().any(|name| bindings.get(name).is_some_and(|it| it.gpu == gpu.id)) {
                let free = names.iter().find(|name| !bindings.contains_key(name));
                give(bindings, free.ok_or_else(|| ("names", self.no_name(gpu, bindings)))?, gpu);
            }
        }

        // A word that means nothing is a mistake, unless it stands for a device that has gone.
        let bound: Vec<&Binding> = names.iter().flat_map(|name| bindings.get(name)).collect();
        let gone =
            bound.iter().filter(|it| self.present(it).is_none_or(|gpu| !self.wants(gpu))).count();
        let unmet = words.iter().zip(&meant).filter(|(_, gpus)| gpus.is_empty()).nth(gone);
        if unmet.is_some() || bound.is_empty() {
            let word = unmet.map(|(word, _)| word.to_string());
            let broken = self.gpus.iter().find(|gpu| word.is_none() && self.wants(gpu));
            return Err(("device", worker::no_match(&self.wish, word.as_ref(), broken, self.host)));
        }
        Ok(())
    }

    fn no_name(&self, gpu: &Gpu, bindings: &Bindings) -> Error {
        let (devices, names) = (self.usable().count(), &self.group.names);
        let bound = names.iter().flat_map(|name| Some((name, bindings.get(name)?)));
        match bound.into_iter().find(|(_, it)| self.present(it).is_none()) {
            Some((name, missing)) => Error::input(format!(
                "no name is free for the GPU {}: {name} stays with {}, which is missing",
                gpu.id, missing.gpu
            ))
            .hint("if the card has moved, give `device` a list with one id for each name"),
            None => Error::input(format!(
                "more devices than names: the group has {} and {}, so none is left for {}",
                ui::count(devices, "GPU"),
                ui::count(names.len(), "name"),
                gpu.id
            ))
            .hint("register more names, or choose among the GPUs with `device`"),
        }
    }

    fn seat(&self, binding: Option<&Binding>) -> Seat {
        let Some(binding) = binding else { return Seat::Spare };
        match self.present(binding) {
            None => Seat::Unfit(format!("its GPU {} is missing", binding.gpu)),
            Some(Gpu { id, problem: Some(problem), .. }) => Seat::Unfit(format!("{id}: {problem}")),
            Some(gpu) => Seat::Taken(Some(Box::new(gpu.clone()))),
        }
    }
}

fn give(bindings: &mut Bindings, name: &WorkerName, gpu: &Gpu) {
    bindings.retain(|_, binding| binding.gpu != gpu.id);
    bindings.insert(name.clone(), Binding { gpu: gpu.id.clone(), numa_node: gpu.numa_node });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Directory;

    /// The bus of each of the names `a`, `b` and `c`, on a host with a GPU on each of `buses`.
    fn seats(more: &str, buses: &[u8], bindings: &mut Bindings) -> String {
        let folder = tempfile::tempdir().unwrap();
        let text = format!(
            "admin = 'me'\nmaster = 'm:1'\n[[workers]]\nprofile = 'hip'\npassword-file = 'p'\n\
             names = ['a', 'b', 'c']\n{more}"
        );
        std::fs::write(folder.path().join("lab.toml"), text).unwrap();
        let lab = Directory::open(folder.path()).unwrap().lab().unwrap();
        let gpu = |bus: &u8| {
            let id = format!("0000:0{bus}:00.0");
            serde_json::from_value(json!({"id": id, "pci": id, "vendor": "amd"})).unwrap()
        };
        let host = Host { gpus: buses.iter().map(gpu).collect(), ..Host::default() };
        let wish = toml::from_str("vendor = 'amd'").unwrap();
        let show = |seat: &Seat| match seat {
            Seat::Taken(gpu) => gpu.as_ref().unwrap().id[6..7].to_owned(),
            Seat::Unfit(_) => "!".to_owned(),
            Seat::Spare => "-".to_owned(),
        };
        let seats = bind(&lab, &[Some(&wish); 2], &host, bindings);
        seats.map_or_else(|error| error.to_string(), |seats| seats.values().map(show).collect())
    }

    #[test]
    fn a_name_stays_with_its_device_while_others_come_and_go() {
        let bindings = &mut Bindings::new();
        assert_eq!(seats("", &[2, 3], bindings), "23-");
        assert_eq!(seats("", &[3], bindings), "!3-");
        assert_eq!(seats("", &[], bindings), "!!-");
        assert_eq!(seats("", &[1, 2, 3], bindings), "231");
        assert!(
            seats("", &[1, 3, 4], bindings).contains("a stays with 0000:02:00.0, which is missing")
        );
    }

    #[test]
    fn a_list_with_one_device_for_each_name_binds_them_in_its_order() {
        let (bindings, list) = (&mut Bindings::new(), "device = ['04:00.0', '03:00.0', '01:00.0']");
        assert_eq!(seats("", &[1, 2, 3], bindings), "123");
        assert_eq!(seats(list, &[1, 3, 4, 5], bindings), "431");
        assert_eq!(seats(list, &[1, 4, 5], bindings), "4!1");
        assert_eq!(seats("device = '01:00.0'", &[1, 3, 4], bindings), "--1");
    }

    #[test]
    fn what_cannot_be_bound_is_refused() {
        let other = "[[workers]]\nprofile = 'hip'\npassword-file = 'p'\nnames = ['d']";
        for (more, buses, complaint) in [
            ("", &[1, 2, 3, 4][..], "more devices than names"),
            ("", &[], "the host has no GPU"),
            (other, &[1], "two groups take the GPU 0000:01:00.0"),
            ("device = ['01:00.0', '02:00.0', '01:00.0']", &[1, 2], "two names take"),
            ("device = ['01:00.0', '09:00.0']", &[1, 2], "`09:00.0` is asked for"),
        ] {
            let said = seats(more, buses, &mut Bindings::new());
            assert!(said.contains(complaint), "{said}");
        }
    }
}
