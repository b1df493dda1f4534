//! Groups a lab's workers into Buildbot builders, one for each profile and GPU architecture, so that
//! every commit is tested on every kind of GPU.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Directory, GpuArch, Group, Lab, Loaded, Profile, WorkerName};
use crate::error::{Error, Result};
use crate::fleet::Placements;
use crate::ui;
use crate::worker::{SCRIPT, extra_script};

pub struct Builder<'a> {
    pub name: String,
    pub profile: Loaded<Profile>,
    /// The path of the profile's script in a worker.
    pub script: String,
    arch: Option<GpuArch>,
    pub workers: Vec<BuilderWorker<'a>>,
}

pub struct BuilderWorker<'a> {
    pub name: &'a WorkerName,
    pub group: &'a Group,
    /// The group's position in the lab.
    pub index: usize,
    /// The number of parallel jobs. `None` if neither the configuration nor the host determines it.
    pub jobs: Option<usize>,
    profile: Loaded<Profile>,
    arch: Option<GpuArch>,
}

impl Builder<'_> {
    pub fn names(&self) -> Vec<&WorkerName> {
        self.workers.iter().map(|member| member.name).collect()
    }

    pub fn timeout(&self) -> u64 {
        self.profile.limits.silence_timeout.duration().as_secs()
    }
}

/// Returns the builders, sorted by name.
pub fn builders<'a>(
    directory: &Directory,
    lab: &'a Loaded<Lab>,
    placements: &Placements,
    is_wanted: impl Fn(&Group) -> bool,
) -> Result<Vec<Builder<'a>>> {
    let mut members = Vec::new();
    for (index, group) in lab.workers.iter().enumerate().filter(|(_, group)| is_wanted(group)) {
        let profile = directory.profile_of(lab, index)?;
        let of_main = members_of(index, group, &profile, placements);
        for extra in directory.extra_profiles_of(lab, index, &profile)? {
            let arch = |member: &BuilderWorker| extra.devices().and(member.arch.clone());
            members.extend(of_main.iter().map(|it| BuilderWorker {
                profile: extra.clone(),
                arch: arch(it),
                ..*it
            }));
        }
        members.extend(of_main);
    }
    let kinds =
        BTreeSet::from_iter(members.iter().map(|it| (it.profile.name.clone(), it.arch.clone())));

    let mut builders = BTreeMap::<String, Builder>::new();
    for member in members {
        let (BuilderWorker { group, index, .. }, arch) = (&member, member.arch.clone());
        let (profile, is_main) = (&member.profile.name, member.profile.name == group.profile);
        let script = if is_main { SCRIPT.to_owned() } else { extra_script(profile) };
        let has_several_archs = kinds.iter().filter(|(name, _)| name == profile).count() > 1;
        let name = match (group.builder.as_ref().filter(|_| is_main), &arch) {
            (Some(name), Some(arch)) => name.replace("{arch}", arch),
            (Some(name), None) if name.contains("{arch}") => {
                let error =
                    Error::input(format!("the GPU architecture of {} is unknown", member.name));
                return Err(lab.error_at_group(
                    *index,
                    "builder",
                    error
                        .hint("take `{arch}` out of the name, or give a group with GPUs an `arch`"),
                ));
            }
            (Some(name), None) => name.to_string(),
            (None, Some(arch)) if has_several_archs => format!("{profile}-{arch}"),
            (None, _) => profile.to_string(),
        };
        let new = || Builder {
            name: name.clone(),
            profile: member.profile.clone(),
            script: script.clone(),
            arch: arch.clone(),
            workers: Vec::new(),
        };
        let builder = builders.entry(name.clone()).or_insert_with(new);
        if (&builder.profile.name, &builder.arch) != (profile, &arch) {
            let error = Error::input(format!(
                "the builder `{name}` would have workers of two profiles or GPU architectures"
            ));
            return Err(lab.error_at_group(
                *index,
                "builder",
                error.hint("rename one of the builders, or put `{arch}` in the name"),
            ));
        }
        if builder.script != script {
            let error = Error::input(format!("`{profile}` is one group's `profile`, and in another group's `also`"))
                .hint("a builder runs one script on all of its workers; give the first group its own `builder`");
            return Err(lab.error_at_group(
                *index,
                if is_main { "profile" } else { "also" },
                error,
            ));
        }
        builder.workers.push(member);
    }
    Ok(builders.into_values().collect())
}

fn members_of<'a>(
    index: usize,
    group: &'a Group,
    profile: &Loaded<Profile>,
    placements: &Placements,
) -> Vec<BuilderWorker<'a>> {
    let found =
        BTreeSet::from_iter(group.names.iter().flat_map(|it| placements.get(it)?.arch.clone()));
    let allowed = profile.devices().map_or(&[][..], |selector| &selector.arch);
    let configured = group.arch.clone().or_else(|| sole_arch(allowed));
    // If a worker's GPU architecture is unknown, the worker gets its group's architecture, provided that
    // the group has exactly one architecture.
    let group_arch = configured.or_else(|| sole_arch(&Vec::from_iter(found.iter().cloned())));
    if group_arch.is_none()
        && found.is_empty()
        && profile.devices().is_some()
        && group.names.len() > 1
    {
        ui::warn(format_args!(
            "the GPUs of {} are unknown, so they share one builder; give each kind a group with an `arch`",
            ui::list(&group.names)
        ));
    }
    let limits = &profile.limits;
    let member = |name| {
        let placement = placements.get(name);
        let arch = placement.and_then(|it| it.arch.clone()).or(group_arch.clone());
        let jobs = placement.map(|it| it.jobs).or(limits.jobs.or(limits.cores).map(usize::from));
        BuilderWorker { name, group, index, jobs, profile: profile.clone(), arch }
    };
    let (without_gpu, members): (Vec<BuilderWorker>, _) =
        group.names.iter().map(member).partition(|it| it.arch.is_none() && found.len() > 1);
    for BuilderWorker { name, .. } in without_gpu {
        ui::warn(format_args!(
            "leaving out {name}, which has no GPU, in a group of several architectures"
        ));
    }
    members
}

fn sole_arch(archs: &[GpuArch]) -> Option<GpuArch> {
    archs.first().filter(|_| archs.len() == 1).cloned()
}
