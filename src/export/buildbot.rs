//! Exports a lab as Buildbot configuration: entries for llvm-zorg, or a complete standalone master.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::builders::{Builder, builders};
use super::compilers::builders_by_compiler;
use crate::config::{
    Directory, LLVM, Lab, Loaded, Master, Profile, Source, local_path, release_of,
};
use crate::error::{Error, Result};
use crate::fleet::Placements;
use crate::pipeline::pairs;
use crate::ui;

const CONFIG: &str = "buildbot/osuosl/master/config";
const MASTER: &str = include_str!("master.py");
const PLACEHOLDER: &str = "LAB: dict[str, Any] = {}";

/// The `jobs` property of a worker whose share of its host is unknown. Upstream's factories fail
/// without the property.
const DEFAULT_JOBS: usize = 8;

/// Renders a value as a Python literal. JSON's strings, numbers, arrays and objects are valid Python,
/// so text from users cannot become code.
fn python(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("the value is plain data")
}

pub fn zorg_entries(
    directory: &Directory,
    lab: &Loaded<Lab>,
    placements: &Placements,
) -> Result<String> {
    let (mut workers, mut on_main, mut on_releases) = (String::new(), String::new(), String::new());
    let mut listed = BTreeSet::new();
    for builder in builders(directory, lab, placements, |_| true)? {
        // A worker with several profiles is in several builders.
        for member in builder.workers.iter().filter(|member| listed.insert(member.name)) {
            let (name, jobs) = (python(member.name), member.jobs.unwrap_or(DEFAULT_JOBS));
            workers += &format!(
                "        create_worker({name}, properties={{'jobs': {jobs}}}, max_builds=1),\n"
            );
        }
        let image = directory.image_of(&builder.profile)?;
        let conflicts = pairs::conflicts(&builder.profile, &image);
        match pairs::require_none(conflicts).and_then(|()| is_for_releases(&builder.profile)) {
            Ok(true) => on_releases += &zorg_entry(&builder, Some("release")),
            Ok(false) => on_main += &zorg_entry(&builder, None),
            Err(error) => {
                return Err(lab.error_at_group(builder.workers[0].index, "profile", error));
            }
        }
    }
    let mut text = format!(
        "# For {CONFIG}/workers.py. The passwords go to the master's admin, in private.\n{workers}"
    );
    for (file, entries) in [("builders", on_main), ("release_builders", on_releases)] {
        if !entries.is_empty() {
            text += &format!("\n# For {CONFIG}/{file}.py.\n{entries}");
        }
    }
    Ok(text)
}

/// Returns whether the profile builds a release branch. LLVM's master sends a builder the commits of
/// main, or those of the release branches if the builder has the tag `release`. Fails for a profile
/// that can build neither.
fn is_for_releases(profile: &Loaded<Profile>) -> Result<bool> {
    let name = &profile.name;
    match llvm_source(profile) {
        None => Ok(false),
        Some(Source::Git { git, revision }) if local_path(&git).is_none() => {
            let is_release = release_of(&revision).is_some();
            if profile.script.is_none() && profile.build.projects.has("openmp") {
                let problem = format!("`{name}` builds OpenMP as a project, which LLVM 23 and newer refuse");
                if !is_release {
                    return Err(Error::input(problem).hint("move `openmp` to the profile's `runtimes`"));
                }
                ui::warn(format_args!("{problem}; its builder will fail on any newer release branch"));
            }
            Ok(is_release)
        }
        Some(_) => Err(Error::input(format!(
            "`{name}` does not take LLVM from a git server, so it cannot build the commits that LLVM's master sends"
        ))
        .hint("give its `[sources.llvm]` a URL as `git`")),
    }
}

fn llvm_source(profile: &Profile) -> Option<Source> {
    profile.used_sources().into_iter().find(|(name, _)| &**name == LLVM).map(|(_, source)| source)
}

/// Renders a builder's entry. Without the empty `extra_args`, the factory would pass the `jobs`
/// property, overriding the worker's share.
fn zorg_entry(builder: &Builder, tag: Option<&str>) -> String {
    let (name, build) = (python(&builder.name), &builder.profile.build);
    let mut projects = vec![LLVM.to_owned()];
    let lists = [&build.projects, &build.runtimes, &build.gpu_runtimes];
    for project in lists.into_iter().flat_map(|list| list.names()) {
        projects.extend((!projects.contains(&project)).then_some(project));
    }
    let subject = projects.get(1).unwrap_or(&projects[0]);
    format!(
        "    {{'name': {name},
    'tags': {},
    'workernames': {},
    'builddir': {name},
    'factory': AnnotatedBuilder.getAnnotatedBuildFactory(
                    script={},
                    depends_on_projects={},
                    extra_args=[],
                    timeout={},
                    checkout_llvm_sources=False)}},\n",
        python(Vec::from_iter([&**subject].into_iter().chain(tag))),
        python(builder.names()),
        python(&builder.script),
        python(&projects),
        builder.timeout(),
    )
}

/// Renders a master's configuration for the groups that attach to the lab's top-level `master`. If
/// `builds_each` is true, every builder builds its own compiler instead of testing a shared build.
pub fn master_file(
    directory: &Directory,
    lab: &Loaded<Lab>,
    placements: &Placements,
    web: &Master,
    builds_each: bool,
) -> Result<String> {
    let builders =
        builders(directory, lab, placements, |group| *lab.master_of(group) == lab.master)?;
    if builders.is_empty() {
        return Err(Error::input(format!("no group of the lab attaches to {}", lab.master)));
    }
    if lab.workers.iter().any(|group| *lab.master_of(group) != lab.master) {
        ui::warn("leaving out the groups that have a master of their own");
    }
    let members = builders.iter().flat_map(|builder| &builder.workers);
    let passwords =
        members.map(|it| (it.name, directory.root.join(it.group.password_path(it.name))));
    let describe = |builder: &Builder| {
        let mut entry = json!({"workers": builder.names(), "script": builder.script, "timeout": builder.timeout()});
        if let Some(Source::Git { git, revision }) = llvm_source(&builder.profile)
            && local_path(&git).is_none()
            && !revision.chars().all(|c| c.is_ascii_hexdigit())
            && *revision != *"HEAD"
        {
            entry["git"] = json!({"url": git, "branch": revision});
        }
        (builder.name.clone(), entry)
    };
    let mut entries = BTreeMap::from_iter(builders.iter().map(describe));
    for (name, testers) in
        builders_by_compiler(if builds_each { &[] } else { &builders }, placements)
    {
        let mut entry = describe(testers[0]).1;
        entry["workers"] = json!(Vec::from_iter(testers.iter().flat_map(|it| it.names())));
        entry["triggers"] = json!(Vec::from_iter(testers.iter().map(|it| &it.name)));
        entries.insert(name, entry);
    }
    let interface = if lab.master.is_loopback() { &*lab.master.host } else { "0.0.0.0" };
    let settings = json!({
        "name": lab.name,
        "listen": endpoint(interface, lab.master.port),
        "web": endpoint(&web.host, web.port),
        "url": format!("http://{web}/"),
        "password_files": BTreeMap::from_iter(passwords.map(|(name, path)| (name, path.display().to_string()))),
        "builders": entries,
    });
    Ok(MASTER.replace(PLACEHOLDER, &PLACEHOLDER.replace("{}", &format!("{settings:#}"))))
}

/// Formats a listening address as a Twisted endpoint.
fn endpoint(host: &str, port: u16) -> String {
    let host = if host == "localhost" { "127.0.0.1" } else { host };
    format!("tcp:{port}:interface={}", host.replace(':', r"\:"))
}
