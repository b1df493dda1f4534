//! Checks whether a host can run a bot. Each check is a named, pure function of the observed state.

mod devices;
mod finding;
mod image;
mod kernel;
mod observe;
mod platform;
mod resources;
mod support;
pub mod upgrade;
mod version;

pub use finding::{Finding, Verdict};
pub use observe::{ObservedMachine, ObservedProfile};

/// The checks, in the order in which the user should fix their failures.
const CHECKS: [(&str, Check); 20] = [
    ("engine", Check::Host(platform::engine)),
    ("cards", Check::Host(devices::cards)),
    ("devices", Check::Host(devices::drivers_and_nodes)),
    ("errors", Check::Host(devices::error_counters)),
    ("permissions", Check::Host(devices::permissions)),
    ("cdi", Check::Host(devices::cdi)),
    ("selinux", Check::Host(kernel::selinux)),
    ("sanitizers", Check::Host(kernel::address_randomization)),
    ("workers", Check::Profile(resources::workers)),
    ("gpu-support", Check::Profile(support::gpus)),
    ("driver-support", Check::Profile(support::driver)),
    ("clang-support", Check::Profile(support::compiler)),
    ("execution", Check::Profile(platform::execution)),
    ("settings", Check::Profile(kernel::settings)),
    ("cores", Check::Profile(resources::cores)),
    ("memory", Check::Profile(resources::memory)),
    ("disk", Check::Profile(resources::disk)),
    ("files", Check::Profile(image::local_files)),
    ("build-tools", Check::Profile(image::build_tools)),
    ("mirror", Check::Profile(platform::mirror)),
];

enum Check {
    Host(fn(&ObservedMachine) -> Vec<Finding>),
    Profile(fn(&ObservedMachine, &ObservedProfile) -> Vec<Finding>),
}

/// Runs all checks. Identical findings for several GPUs or profiles are merged.
pub fn examine(machine: &ObservedMachine, bots: &[ObservedProfile]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (name, check) in CHECKS {
        for new in check.run(machine, bots) {
            let is_duplicate = |old: &&mut Finding| {
                (old.check, &old.found, &old.cure) == (name, &new.found, &new.cure)
            };
            match findings.iter_mut().find(is_duplicate) {
                Some(old) => {
                    old.subjects.extend(new.subjects);
                    old.subjects.dedup();
                }
                None => findings.push(Finding { check: name, ..new }),
            }
        }
    }
    findings
}

impl Check {
    fn run(&self, machine: &ObservedMachine, bots: &[ObservedProfile]) -> Vec<Finding> {
        match self {
            Self::Host(check) => check(machine),
            Self::Profile(check) => bots
                .iter()
                .flat_map(|bot| check(machine, bot).into_iter().map(|it| it.about(&bot.name)))
                .collect(),
        }
    }
}
