//! Decides whether a profile can run in the container of another profile, as a group's `also` asks.

use super::{Limits, Profile};
use crate::config::GpuArch;

impl Profile {
    /// Returns the key of the first setting that `other` needs and that this profile's container does
    /// not provide. `arch` is the lab group's `arch` key, which limits the group to one GPU
    /// architecture.
    pub fn lacks_for(&self, other: &Self, arch: Option<&GpuArch>) -> Option<&'static str> {
        let (own, needed, usual) = (&self.limits, &other.limits, Limits::default());
        let has_gpu = |wanted: &super::GpuSelector| {
            self.devices().is_some_and(|given| {
                let archs = arch.map_or(&given.arch[..], std::slice::from_ref);
                let has_arch = !archs.is_empty() && archs.iter().all(|it| wanted.arch.contains(it));
                given.vendor == wanted.vendor
                    && (wanted.arch.is_empty() || has_arch)
                    && given.vulkan >= wanted.vulkan
            })
        };
        let has_cpu = self.cpu.aarch32 >= other.cpu.aarch32
            && self.cpu.features.is_superset(&other.cpu.features)
            && agrees(self.cpu.sve_bits, other.cpu.sve_bits);
        let provided = [
            ("image", self.image == other.image),
            ("gpu", other.devices().is_none_or(has_gpu)),
            ("cpu", has_cpu),
            ("grants", self.grants.is_superset(&other.grants)),
            ("secrets", other.secrets.iter().all(|it| self.secrets.contains(it))),
            ("limits.cores", agrees(own.cores, needed.cores)),
            ("limits.memory", agrees(own.memory, needed.memory)),
            ("limits.jobs", agrees(own.jobs, needed.jobs)),
            ("limits.link-jobs", agrees(own.link_jobs, needed.link_jobs)),
            ("limits.shm", agrees(own.shm, needed.shm)),
            ("limits.open-files", agrees(own.open_files, needed.open_files)),
            ("limits.locked-memory", agrees(own.locked_memory, needed.locked_memory)),
            ("limits.processes", [own.processes, usual.processes].contains(&needed.processes)),
            ("limits.core-dump", [own.core_dump, usual.core_dump].contains(&needed.core_dump)),
            ("limits.ccache", [own.ccache, usual.ccache].contains(&needed.ccache)),
        ];
        provided.into_iter().find_map(|(key, is_provided)| (!is_provided).then_some(key))
    }
}

fn agrees<T: PartialEq>(given: Option<T>, needed: Option<T>) -> bool {
    needed.is_none() || needed == given
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_profile_may_need_only_what_the_first_profile_provides() {
        let profile =
            |more: &str| toml::from_str::<Profile>(&format!("image = 'a'\n{more}")).unwrap();
        let (amd, gfx90a) = ("gpu.vendor = 'amd'", "gpu = { vendor = 'amd', arch = ['gfx90a'] }");
        for (first, second, lacking) in [
            (amd, "", None),
            ("", amd, Some("gpu")),
            (amd, "gpu.vendor = 'nvidia'", Some("gpu")),
            (amd, gfx90a, Some("gpu")),
            (gfx90a, amd, None),
            ("grants = ['perf', 'ptrace']", "grants = ['perf']", None),
            ("grants = ['ptrace']", "grants = ['perf']", Some("grants")),
            ("cpu.features = ['sve']", "cpu.sve-bits = 256", Some("cpu")),
            ("limits.memory = '1GiB'", "limits.test-timeout = '1h'", None),
            ("limits.memory = '1GiB'", "limits.memory = '2GiB'", Some("limits.memory")),
        ] {
            assert_eq!(
                profile(first).lacks_for(&profile(second), None),
                lacking,
                "{first} and {second}"
            );
        }
        assert_eq!(profile(amd).lacks_for(&profile(gfx90a), "gfx90a".parse().ok().as_ref()), None);
    }
}
