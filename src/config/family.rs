//! The GPU families for which TheRock publishes tarballs, as listed in TheRock's `RELEASES.md`.

use std::collections::BTreeSet;

use super::{GpuArch, SingleLine, Vendor};

/// The name of the tarball that contains the libraries of every family.
pub const ALL: &str = "multiarch";

/// Maps an architecture prefix to a family. An empty family means that each matching architecture has a
/// tarball under its own name.
const FAMILIES: [(&str, &str); 10] = [
    ("gfx908", ""),
    ("gfx90a", ""),
    ("gfx94", "gfx94X-dcgpu"),
    ("gfx950", "gfx950-dcgpu"),
    ("gfx101", "gfx101X-dgpu"),
    ("gfx103", "gfx103X-all"),
    ("gfx110", "gfx110X-all"),
    ("gfx115", ""),
    ("gfx120", "gfx120X-all"),
    ("gfx125", "gfx125X-dcgpu"),
];

fn family_of(arch: &GpuArch) -> &str {
    match FAMILIES.iter().find(|(start, _)| arch.starts_with(start)) {
        Some((_, "")) => arch,
        Some((_, family)) => family,
        None => ALL,
    }
}

pub fn has_tarball(arch: &GpuArch) -> bool {
    family_of(arch) != ALL
}

/// Returns the smallest tarball that supports every AMD architecture in `archs`.
pub fn serving<'a>(archs: impl IntoIterator<Item = &'a GpuArch>) -> SingleLine {
    let families = BTreeSet::from_iter(
        archs.into_iter().filter(|it| Vendor::of(it) == Vendor::Amd).map(family_of),
    );
    let family = families.first().filter(|_| families.len() == 1).unwrap_or(&ALL);
    family.parse().expect("a family is a line")
}

/// Returns whether the tarball of `family` has libraries for `arch`. The suffix after the dash is
/// ignored, because TheRock has changed suffixes between releases.
pub fn serves(family: &str, arch: &GpuArch) -> bool {
    let family = family.to_lowercase();
    family == ALL
        || family.split('-').next().is_some_and(|it| arch.starts_with(it.trim_end_matches('x')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_family_is_the_smallest_that_serves_every_amd_gpu() {
        for (archs, wanted) in [
            ("gfx942 gfx942 sm_90", "gfx94X-dcgpu"),
            ("gfx1100 gfx1101", "gfx110X-all"),
            ("gfx1151", "gfx1151"),
            ("gfx90a gfx942", ALL),
            ("gfx906", ALL),
            ("sm_90", ALL),
        ] {
            let archs: Vec<GpuArch> = archs.split(' ').map(|it| it.parse().unwrap()).collect();
            assert_eq!(&*serving(&archs), wanted);
            assert!(archs.iter().all(|arch| arch.starts_with("sm") || serves(wanted, arch)));
        }
        assert!(!serves("gfx94X-dcgpu", &"gfx90a".parse().unwrap()));
    }
}
