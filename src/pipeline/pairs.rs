//! The combinations of clang and SDK versions that cannot work together. `flags.sh` has the workarounds
//! for the combinations that compiler flags can fix.

use std::ops::{Range, RangeInclusive};

use crate::config::{
    Distro, External, Image, LLVM, Profile, Sdk, SdkKind, Source, Toolchain, release_of,
};
use crate::error::{Error, Result};

/// The lowest major version that upstream's `main` branch can have.
const MAIN: u32 = 24;
const LATEST: u32 = 999;

/// A compatibility rule: the SDK versions in `sdks`, as (major, minor), work only with the major
/// versions of clang in `clangs`.
pub struct Rule {
    pub kind: SdkKind,
    pub sdks: Range<(u32, u32)>,
    pub clangs: RangeInclusive<u32>,
    part: SdkPart,
    pub reason: &'static str,
    /// The advice for the user, which names a combination that works.
    pub cure: &'static str,
}

/// The part of an SDK that a rule is about.
#[derive(PartialEq)]
enum SdkPart {
    /// The headers and tools that HIP and CUDA use, and OpenMP does not.
    Language,
    DeviceLibraries,
}

static RULES: [Rule; 3] = [
    Rule {
        kind: SdkKind::Rocm,
        sdks: (0, 0)..(7, 2),
        clangs: 0..=22,
        part: SdkPart::Language,
        reason: "HIP's headers before ROCm 7.2 call functions that clang 23 no longer declares",
        cure: "use ROCm 7.2.4 or newer, or LLVM's release/22.x",
    },
    Rule {
        kind: SdkKind::Rocm,
        sdks: (7, 2)..(LATEST, 0),
        clangs: 22..=LATEST,
        part: SdkPart::DeviceLibraries,
        reason: "the device libraries of ROCm 7.2 and newer are bitcode of LLVM 22 or newer",
        cure: "use clang 22 or newer, or ROCm 6.4.3",
    },
    Rule {
        kind: SdkKind::Cuda,
        sdks: (13, 0)..(LATEST, 0),
        clangs: 21..=LATEST,
        part: SdkPart::Language,
        reason: "CUDA 13 dropped a header and an option of fatbinary that older clangs use",
        cure: "use CUDA 12.8, or an image with clang 22",
    },
];

impl Rule {
    fn conflict(&self, clang: u32, sdk: &Sdk, owner: &str) -> Option<Error> {
        let [major, minor, _] = sdk.keys.version.numbers();
        let applies = sdk.kind == self.kind && self.sdks.contains(&(major, minor));
        (applies && !self.clangs.contains(&clang)).then(|| {
            Error::input(format!("{owner} clang {clang} cannot use {sdk}: {}", self.reason))
                .hint(self.cure)
        })
    }
}

/// Returns the rules that apply to the compiler under test, given which parts of the SDK the profile's
/// tests use.
pub fn rules_of_tests(profile: &Profile) -> impl Iterator<Item = &'static Rule> {
    let kind = profile.sdk_kind().filter(|_| profile.has_gpu_tests());
    let uses_language = profile.externals().any(|it| it != External::Sollve);
    // The HIP smoke suite falls back to the SDK's own clang if the image's clang cannot read the device
    // libraries, so the rule about those libraries does not apply to that suite.
    let reads_libraries = !(uses_language && profile.is_smoke());
    RULES.iter().filter(move |rule| {
        Some(rule.kind) == kind
            && if rule.part == SdkPart::Language { uses_language } else { reads_libraries }
    })
}

/// Returns an error for each incompatible pair of clang and SDK. A clang is checked only if the profile
/// and the image determine its version.
pub fn conflicts(profile: &Profile, image: &Image) -> Vec<Error> {
    let Some(kind) = profile.sdk_kind() else { return Vec::new() };
    let all = Vec::from_iter(image.sdks().filter(|sdk| sdk.kind == kind));
    let mut conflicts = Vec::new();
    if let Some((clang, owner)) = tested_clang(profile, image) {
        tracing::debug!("checking {owner} clang {clang} against the image's SDKs");
        let is_each_tested = profile.externals().next().is_some();
        let sdks =
            if is_each_tested { all.clone() } else { Vec::from_iter(image.default_sdk(kind)) };
        for sdk in &sdks {
            conflicts.extend(rules_of_tests(profile).find_map(|it| it.conflict(clang, sdk, owner)));
        }
    }
    // The device probe needs only one working SDK, so the probe's conflicts are reported only if every
    // SDK conflicts with the image's clang. The probe does not use the SDK's device libraries.
    if let Some(clang) = image_clang(image).filter(|_| profile.launches_kernel()) {
        let rules = || RULES.iter().filter(|rule| rule.part == SdkPart::Language);
        let conflict =
            |sdk| rules().find_map(|rule| rule.conflict(clang, sdk, "the device probe's"));
        conflicts.extend(all.iter().map(conflict).collect::<Option<Vec<_>>>().unwrap_or_default());
    }
    conflicts
}

/// Returns the conflicts that `new` has and `old` lacks. An upgrade changes only one SDK, so existing
/// conflicts may remain.
pub fn new_conflicts(profile: &Profile, old: &Image, new: &Image) -> Vec<Error> {
    let known = Vec::from_iter(conflicts(profile, old).iter().map(Error::to_string));
    conflicts(profile, new).into_iter().filter(|it| !known.contains(&it.to_string())).collect()
}

pub fn require_none(conflicts: Vec<Error>) -> Result<()> {
    conflicts.into_iter().next().map_or(Ok(()), Err)
}

fn tested_clang(profile: &Profile, image: &Image) -> Option<(u32, &'static str)> {
    let version = match (&profile.toolchain, profile.sources.iter().find(|it| &**it.0 == LLVM)) {
        (Some(Toolchain::Image), _) => return Some((image_clang(image)?, "the image's")),
        (None, Some((_, Source::Debian { debian, .. }))) => number_after("llvm-toolchain-", debian),
        (None, Some((_, Source::Git { git, revision }))) => {
            let is_main = git.contains("github.com/llvm/llvm-project")
                && ["main", "HEAD", "refs/heads/main"].contains(&&**revision);
            let release = release_of(revision).and_then(|it| number_after("", it));
            release.or(is_main.then_some(MAIN))
        }
        _ => None,
    };
    Some((version?, "the profile's"))
}

/// Returns the major version of the `clang` on the image's `PATH`, if known.
fn image_clang(image: &Image) -> Option<u32> {
    if let Some((_, path)) = image.env.iter().find(|(name, _)| &***name == "PATH") {
        return number_after("/usr/lib/llvm-", &path.to_string());
    }
    image.packages.iter().find(|package| package.name == "clang")?;
    match image.distro? {
        Distro::Bookworm | Distro::Jammy => Some(14),
        Distro::Noble => Some(18),
        Distro::Trixie => Some(19),
        Distro::Bionic => Some(6),
        Distro::Focal => Some(10),
        Distro::Bullseye => Some(11),
        // Debian testing and unstable still change their default clang.
        _ => None,
    }
}

fn number_after(prefix: &str, text: &str) -> Option<u32> {
    text.strip_prefix(prefix)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{ConfigKind, Directory};

    /// Returns the conflicts between a profile and an image, each given as TOML text.
    fn conflicts_of(profile: &str, image: &str, is_smoke: bool) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in [("profiles/p.toml", profile), ("images/i.toml", image)] {
            crate::files::replace_file(&folder.path().join(path), text.as_bytes()).unwrap();
        }
        let directory = Directory::open(folder.path()).unwrap();
        let (profile, image) = directory
            .profile_and_image(&"p".parse().unwrap(), Some(&"i".parse().unwrap()))
            .unwrap();
        let profile = if is_smoke { profile.smoke() } else { profile.value };
        let pair = |error: Error| error.to_string().split(':').next().unwrap().to_owned();
        conflicts(&profile, &image).into_iter().map(pair).collect()
    }

    #[test]
    fn a_pair_is_refused_only_where_the_profile_would_use_the_part_that_fails() {
        let old = "extends = 'llvm-22'\nrocm = [{ version = '7.2.4' }, { version = '6.4.3' }]";
        let new = "extends = 'llvm'\nrocm = [{ version = '7.2.4' }]\ncuda = [{ version = '13.0' }]";
        for (profile, image, is_smoke, wanted) in [
            ("extends = 'hip'", old, false, &["the profile's clang 24 cannot use ROCm 6.4.3"][..]),
            (
                "extends = 'hip'\nsources.llvm.revision = 'refs/heads/release/23.x'",
                old,
                false,
                &["the profile's clang 23 cannot use ROCm 6.4.3"],
            ),
            ("extends = 'hip'", old, true, &[]),
            ("extends = 'hip'\nsources.llvm.revision = 'release/22.x'", old, false, &[]),
            ("extends = 'hip'\nsources.llvm.revision = 'f00d'", old, false, &[]),
            ("extends = 'openmp-amdgpu'", old, false, &[]),
            ("extends = 'openmp-amdgpu'", new, false, &[]),
            (
                "extends = 'openmp-amdgpu'",
                new,
                true,
                &["the image's clang 19 cannot use ROCm 7.2.4"],
            ),
            ("extends = 'hip'", new, true, &[]),
            ("extends = 'cuda'", new, false, &["the device probe's clang 19 cannot use CUDA 13.0"]),
            ("extends = 'cuda'\ngpu.probe = false", new, false, &[]),
        ] {
            assert_eq!(conflicts_of(profile, image, is_smoke), wanted, "{profile}");
        }
    }

    #[test]
    fn no_shipped_profile_conflicts_with_its_image() {
        for (name, _) in ConfigKind::Profile.shipped() {
            let folder = tempfile::tempdir().unwrap();
            let (profile, image) =
                Directory::open(folder.path()).unwrap().profile_and_image(&name, None).unwrap();
            assert!(conflicts(&profile, &image).is_empty(), "{name}");
            assert!(conflicts(&profile.smoke(), &image).is_empty(), "{name}");
        }
    }
}
