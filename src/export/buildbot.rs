//! A lab as Buildbot's configuration: entries for llvm-zorg, or a whole master of its own.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use crate::config::{
    Directory, Group, LLVM, Lab, Loaded, Master, Profile, Source, WorkerName, local_path,
};
use crate::error::{Error, Result};
use crate::ui;
use crate::worker::SCRIPT;

const MASTER: &str = include_str!("master.py");
const PLACEHOLDER: &str = "LAB: dict[str, Any] = {}";

/// The groups that run one profile.
struct Builder<'a> {
    profile: Loaded<Profile>,
    groups: Vec<&'a Group>,
}

impl Builder<'_> {
    fn names(&self) -> Vec<&WorkerName> {
        self.groups.iter().flat_map(|group| &group.names).collect()
    }

    fn timeout(&self) -> u64 {
        self.profile.limits.silence_timeout.duration().as_secs()
    }
}

fn builders<'a>(
    directory: &Directory,
    lab: &'a Loaded<Lab>,
    is_wanted: impl Fn(&Group) -> bool,
) -> Result<Vec<Builder<'a>>> {
    let mut builders = BTreeMap::new();
    for (index, group) in lab.workers.iter().enumerate().filter(|(_, group)| is_wanted(group)) {
        let builder = Builder { profile: directory.profile_of(lab, index)?, groups: Vec::new() };
        builders.entry(&group.profile).or_insert(builder).groups.push(group);
    }
    Ok(builders.into_values().collect())
}

/// JSON's strings, numbers, lists and tables are Python's too, so users' text stays text.
fn python(value: impl Serialize) -> String {
    serde_json::to_string(&value).expect("it is plain data")
}

pub fn zorg_entries(directory: &Directory, lab: &Loaded<Lab>) -> Result<String> {
    let (mut workers, mut entries) = (String::new(), String::new());
    for builder in builders(directory, lab, |_| true)? {
        let Builder { profile, .. } = &builder;
        for name in builder.names() {
            workers += &format!("        create_worker({}, max_builds=1),\n", python(name));
        }
        let (name, build) = (python(&profile.name), &profile.build);
        let mut projects = vec![LLVM.to_owned()];
        let lists = [&build.projects, &build.runtimes, &build.gpu_runtimes];
        for project in lists.into_iter().flat_map(|list| list.names()) {
            projects.extend((!projects.contains(&project)).then_some(project));
        }
        entries += &format!(
            "    {{'name': {name},
    'tags': {},
    'workernames': {},
    'builddir': {name},
    'factory': AnnotatedBuilder.getAnnotatedBuildFactory(
                    script={},
                    depends_on_projects={},
                    timeout={},
                    checkout_llvm_sources=False)}},\n",
            python(projects.get(1..2).unwrap_or(&projects)),
            python(builder.names()),
            python(SCRIPT),
            python(&projects),
            builder.timeout(),
        );
    }
    Ok(format!(
        "# For buildbot/osuosl/master/config/workers.py. The passwords go to the master's admin, in private.\n\
         {workers}\n# For buildbot/osuosl/master/config/builders.py.\n{entries}"
    ))
}

/// For the groups that attach to the lab's own `master`.
pub fn master_file(directory: &Directory, lab: &Loaded<Lab>, web: &Master) -> Result<String> {
    let builders = builders(directory, lab, |group| *lab.master_of(group) == lab.master)?;
    if builders.is_empty() {
        return Err(Error::input(format!("no group of the lab attaches to {}", lab.master)));
    }
    if builders.iter().map(|it| it.groups.len()).sum::<usize>() < lab.workers.len() {
        ui::warn("leaving out the groups that have a master of their own");
    }
    let groups = builders.iter().flat_map(|builder| &builder.groups);
    let passwords = groups.flat_map(|group| {
        group.names.iter().map(|name| (name, directory.root.join(group.password_path(name))))
    });
    let describe = |builder: &Builder| {
        let mut entry = json!({"workers": builder.names(), "timeout": builder.timeout()});
        let sources = builder.profile.used_sources();
        if let Some((_, Source::Git { git, revision })) =
            sources.iter().find(|(name, _)| ***name == *LLVM)
            && local_path(git).is_none()
            && !revision.chars().all(|c| c.is_ascii_hexdigit())
            && **revision != *"HEAD"
        {
            entry["git"] = json!({"url": git, "branch": revision});
        }
        (builder.profile.name.clone(), entry)
    };
    let interface = if lab.master.is_loopback() { &*lab.master.host } else { "0.0.0.0" };
    let settings = json!({
        "name": lab.name,
        "script": SCRIPT,
        "listen": endpoint(interface, lab.master.port),
        "web": endpoint(&web.host, web.port),
        "url": format!("http://{web}/"),
        "password_files": BTreeMap::from_iter(passwords.map(|(name, path)| (name, path.display().to_string()))),
        "builders": BTreeMap::from_iter(builders.iter().map(describe)),
    });
    Ok(MASTER.replace(PLACEHOLDER, &PLACEHOLDER.replace("{}", &format!("{settings:#}"))))
}

/// As Twisted writes an address to listen on.
fn endpoint(host: &str, port: u16) -> String {
    let host = if host == "localhost" { "127.0.0.1" } else { host };
    format!("tcp:{port}:interface={}", host.replace(':', r"\:"))
}
