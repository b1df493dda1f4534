//! Checks an image's local files, and the versions of the tools with which it would build LLVM.

use super::version::version_numbers;
use super::{Finding, ObservedMachine, ObservedProfile};
use crate::config::{LLVM, Source, release_of};
use crate::image::Lock;

/// Each row has a tool's name, the tool's package, the first LLVM release to which the row applies, and
/// the oldest version of the tool that this release accepts. The values come from `llvm/CMakeLists.txt`.
/// A tool's rows are sorted with the newest LLVM release first.
const MINIMUMS: [(&str, &str, u32, &str); 5] = [
    ("CMake", "cmake", 24, "3.31"),
    ("CMake", "cmake", 17, "3.20"),
    ("CMake", "cmake", 0, "3.13"),
    ("Python", "python3", 19, "3.8"),
    ("Python", "python3", 0, "3.6"),
];

pub fn local_files(_: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    vec![match &bot.lock {
        Ok(_) => Finding::ok("the image's local files are there"),
        Err(error) => Finding::of_error(error, "restore the file, or edit the image"),
    }]
}

/// Only warns, because the image may have a newer tool from a file or a build stage.
pub fn build_tools(_: &ObservedMachine, bot: &ObservedProfile) -> Vec<Finding> {
    let sources = bot.profile.used_sources();
    let release = match sources.iter().find(|(name, _)| &***name == LLVM) {
        Some((_, Source::Git { revision, .. })) => {
            release_of(revision).and_then(|it| version_numbers(it).first().copied())
        }
        // A custom script usually builds the main branch.
        None if bot.profile.script.is_some() => None,
        _ => return Vec::new(),
    };
    let Ok(Some(lock)) = &bot.lock else {
        return vec![Finding::ok(
            "the versions of CMake and Python are checked once the image has a lock",
        )];
    };
    let check = |package| Some(check_tool(package, version_in(lock, package)?, release));
    ["cmake", "python3"].into_iter().filter_map(check).collect()
}

/// Returns the locked version of a tool. A wheel takes precedence over a distribution's package, because
/// the programs that pip installs come first on `PATH`.
fn version_in<'a>(lock: &'a Lock, package: &str) -> Option<&'a str> {
    let mut wheels = lock.python.iter().flat_map(|python| &python.wheels).map(|wheel| &wheel.file);
    let of_wheel = wheels.find(|file| file.project() == package).map(|file| file.version());
    let of_package = lock.packages.iter().find(|it| it.name == package).map(|it| &it.version);
    let of_system =
        of_package.or_else(|| lock.base.as_ref()?.packages.get(package)).map(String::as_str);
    // An image that names its own interpreter does not use the distribution's.
    of_wheel.or(of_system.filter(|_| package != "python3" || lock.image.python.is_none()))
}

/// `release` is `None` for LLVM's main branch.
fn check_tool(package: &str, version: &str, release: Option<u32>) -> Finding {
    let applies = |(_, name, first, _): &&(_, &str, u32, _)| {
        *name == package && release.is_none_or(|it| it >= *first)
    };
    let (tool, _, _, oldest) =
        MINIMUMS.iter().find(applies).expect("each tool has a row for every release");
    let llvm = release.map_or("LLVM's main branch".to_owned(), |release| format!("LLVM {release}"));
    let version = version.split('-').next().unwrap_or_default();
    if version_numbers(version) >= version_numbers(oldest) {
        return Finding::ok(format!("{tool} {version} can build {llvm}"));
    }
    let cure = if package == "cmake" {
        "add \"cmake\" to the image's `pip`"
    } else {
        "use a newer distribution"
    };
    Finding::warning(format!("the image has {tool} {version}, and {llvm} needs {oldest}"), cure)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict::{Ok, Warning};

    #[test]
    fn a_tool_is_judged_against_the_release_that_the_profile_builds() {
        for (package, version, release, verdict) in [
            ("cmake", "3.25.1-1", None, Warning),
            ("cmake", "3.25.1-1", Some(23), Ok),
            ("cmake", "3.16.3-1ubuntu1", Some(17), Warning),
            ("cmake", "4.1.0", None, Ok),
            ("python3", "3.6.7-1~18.04", None, Warning),
            ("python3", "3.13.5-1", None, Ok),
        ] {
            assert_eq!(check_tool(package, version, release).verdict, verdict, "{version}");
        }
    }
}
