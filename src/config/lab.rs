//! `lab.toml`: the registered worker names, the profile that each worker runs, and the Buildbot master.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::{OneOrMany, serde_as};

use super::shareable::require_shareable;
use super::values::checked_text;
use super::{
    AbsolutePath, Address, GpuArch, HostMount, Kubernetes, Loaded, Master, Name, Notify, Probe,
    Profile, PublicUrl, Registry, SecretSource, Setting, SingleLine, Size, Storage, Variable,
};
use crate::error::{Error, Result};

pub const LAB_FILE: &str = "lab.toml";
/// The folder that keeps every lock and profile that has been deployed to a worker.
pub const DEPLOYED: &str = "deployed";

checked_text!(
    /// A valid Buildbot worker name. The master treats the name as case-sensitive.
    WorkerName,
    |text| {
        let is_legal = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if is_legal && text.len() <= 50 && text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Ok(text.to_owned());
        }
        Err(format!(
            "`{text}` cannot be a worker's name\nBuildbot takes a letter, then up to 49 letters, digits, `-` and `_`"
        ))
    }
);

checked_text!(
    /// A builder's name, which is also the name of its directory on each worker.
    BuilderName,
    |text| {
        let plain = text.replace("{arch}", "gfx1100");
        let is_legal = plain.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_legal && plain.len() <= 70 && plain.starts_with(|c: char| c.is_ascii_alphabetic()) {
            return Ok(text.to_owned());
        }
        Err(format!(
            "`{text}` cannot be a builder's name\nwrite a letter, then up to 69 letters, digits, `-`, `_` and `.`; the name may also contain `{{arch}}`"
        ))
    }
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Lab {
    /// The name that labels the lab's containers. Defaults to a name derived from the directory's path.
    pub name: Option<Name>,
    pub admin: SingleLine,
    pub master: Master,
    /// The URL at which `deployed/` is published.
    pub deployed_url: Option<PublicUrl>,
    pub network: Option<SingleLine>,
    /// The registry to which `push` sends images.
    pub registry: Option<Registry>,
    /// The webhook that is told when a worker is quarantined or returns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
    #[serde(default)]
    pub kubernetes: Kubernetes,
    #[serde(default)]
    pub workers: Vec<Group>,
}

#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Group {
    /// The group's index in `lab.toml`. `part_on` sets this field before dropping the groups of other
    /// hosts, so that errors still point at the right group.
    #[serde(skip)]
    position: Option<usize>,
    pub profile: Name,
    /// Further profiles, whose builders the same workers serve.
    #[serde(default)]
    pub also: BTreeSet<Name>,
    /// The host, as `ssh://[USER@]NAME[:PORT][/SOCKET]`. Defaults to this machine.
    pub host: Option<SingleLine>,
    pub names: Vec<WorkerName>,
    /// The path of the password file. `{name}` is replaced by each worker's name.
    pub password_file: SingleLine,
    pub master: Option<Master>,
    pub network: Option<SingleLine>,
    /// The GPUs to use. Defaults to every GPU that the profile accepts.
    #[serde(default)]
    #[serde_as(as = "OneOrMany<_>")]
    #[schemars(with = "serde_json::Value")]
    pub device: Vec<SingleLine>,
    /// Selects only GPUs of this architecture. Also sets the architecture of GPUs whose driver does not
    /// report one.
    pub arch: Option<GpuArch>,
    #[serde(default)]
    pub hold: Hold,
    /// The name of the workers' builder. `{arch}` is replaced by the architecture of each worker's GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builder: Option<BuilderName>,
    #[serde(default)]
    pub mounts: Vec<HostMount>,
    /// The host's directory that holds the work volumes. Defaults to the engine's own storage.
    pub work_directory: Option<AbsolutePath>,
    pub ccache_directory: Option<AbsolutePath>,
    /// Whether the workers use one ccache with the host's other workers. Defaults to true.
    pub share_ccache: Option<bool>,
    /// The workers' user id, which is also their group id. Defaults to 1000.
    pub uid: Option<u32>,
    #[serde(default)]
    pub kubernetes: Kubernetes,
    // The remaining keys override the profile's settings.
    pub cores: Option<NonZeroUsize>,
    pub memory: Option<Size>,
    pub jobs: Option<NonZeroUsize>,
    pub link_jobs: Option<NonZeroUsize>,
    pub ccache: Option<Size>,
    pub shm: Option<Size>,
    pub open_files: Option<NonZeroUsize>,
    pub locked_memory: Option<Size>,
    pub probe: Option<Probe>,
    #[serde(default)]
    pub env: BTreeMap<Variable, Setting>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretSource>,
}

/// The workers of a group that keep their current image: all, none, or a list of names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of the group's names")]
pub enum Hold {
    All(bool),
    Names(Vec<WorkerName>),
}

impl Default for Hold {
    fn default() -> Self {
        Self::All(false)
    }
}

impl Lab {
    pub fn names(&self) -> impl Iterator<Item = &WorkerName> {
        self.workers.iter().flat_map(|group| &group.names)
    }

    pub fn has(&self, name: &WorkerName) -> bool {
        self.names().any(|it| it == name)
    }

    pub fn holds(&self, name: &WorkerName) -> bool {
        self.workers.iter().any(|group| group.names.contains(name) && group.holds(name))
    }

    pub fn master_of<'a>(&'a self, group: &'a Group) -> &'a Master {
        group.master.as_ref().unwrap_or(&self.master)
    }

    /// Returns the group's container network. The default for a loopback master is `host`, because no
    /// other network reaches the host's loopback interface.
    pub fn network_of(&self, group: &Group) -> Option<String> {
        let chosen = group.network.as_ref().or(self.network.as_ref()).map(SingleLine::to_string);
        chosen.or(self.master_of(group).is_loopback().then(|| "host".to_owned()))
    }
}

impl Loaded<Lab> {
    /// Points `error` at `key` of the group at `index`, or at the group's `profile` if `key` is absent.
    pub fn error_at_group(&self, index: usize, key: &str, error: Error) -> Error {
        let index = self.workers[index].position.unwrap_or(index).to_string();
        let place = self.place_of(&["workers", &index, key]);
        error.at(place.or_else(|| self.place_of(&["workers", &index, "profile"])))
    }

    /// Checks the settings that are copied into the files and logs of the group at `index`, and rejects
    /// credentials and oversized values. Also rejects an unknown `arch`.
    pub(super) fn require_shareable_group(&self, index: usize) -> Result<()> {
        let group = &self.workers[index];
        let position = group.position.unwrap_or(index).to_string();
        let of_lab =
            require_shareable(&json!({"admin": self.admin, "deployed-url": self.deployed_url}));
        of_lab.map_err(|(keys, error)| error.at(self.place_of(&keys)))?;
        require_shareable(&json!({"notify": self.notify})).map_err(|(keys, error)| {
            let hint = "put the URL in a file, and write `notify = { from = \"FILE\" }`";
            error.hint(hint).at(self.place_of(&keys))
        })?;
        require_shareable(&json!({"env": group.env, "probe": group.probe})).map_err(
            |(keys, error)| {
                error.at(self.place_of(&[&["workers".to_owned(), position], &keys[..]].concat()))
            },
        )?;
        group
            .arch
            .iter()
            .try_for_each(GpuArch::require_known)
            .map_err(|error| self.error_at_group(index, "arch", error))
    }

    /// Returns the hosts of all groups. A lab with no groups yields the local host, where containers of
    /// removed workers may remain.
    pub fn hosts(&self) -> Result<BTreeSet<Address>> {
        let hosts = (0..self.workers.len()).map(|index| self.host_of(index));
        if self.workers.is_empty() { Ok([Address::Local].into()) } else { hosts.collect() }
    }

    fn host_of(&self, index: usize) -> Result<Address> {
        self.workers[index].address().map_err(|problem| {
            let (message, hint) = problem.split_once('\n').unwrap_or((&problem, ""));
            self.error_at_group(index, "host", Error::input(message).hint(hint))
        })
    }

    /// Returns a copy of the lab that has only the groups on `host`.
    pub fn part_on(&self, host: &Address) -> Self {
        let mut part = self.clone();
        let groups = &mut part.value.workers;
        groups.iter_mut().zip(0..).for_each(|(group, index)| group.position = Some(index));
        groups.retain(|group| group.address().as_ref() == Ok(host));
        part
    }

    /// Returns a copy of the lab with no groups, and with `name` as the lab's name. The copy is used to
    /// find leftover workers after a host has been removed from `lab.toml`, or the lab has been renamed.
    pub fn without_workers(&self, name: Name) -> Self {
        Self::without_file(name, Lab { workers: Vec::new(), ..self.value.clone() })
    }

    pub(super) fn validate(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for (index, group) in self.workers.iter().enumerate() {
            // A bare host name, without `ssh://`, parses only on the machine that has that name.
            // `lab.toml` may be read on any machine, so bare names are not checked here.
            if group.host.as_ref().is_some_and(|host| host.contains([':', '@', '/'])) {
                self.host_of(index)?;
            }
            if group.names.is_empty() {
                return Err(self.error_at_group(
                    index,
                    "names",
                    Error::input("a group needs at least one worker name in `names`"),
                ));
            }
            if group.also.contains(&group.profile) {
                let error =
                    Error::input(format!("`{}` is already the group's `profile`", group.profile));
                return Err(self.error_at_group(index, "also", error));
            }
            if group.uid.is_some_and(|uid| uid == 0 || i32::try_from(uid).is_err()) {
                let error = Error::input(format!(
                    "a worker does not run as root, and its user id is between 1 and {}",
                    i32::MAX
                ));
                return Err(self.error_at_group(index, "uid", error));
            }
            if let Hold::Names(held) = &group.hold
                && let Some(name) = held
                    .iter()
                    .find(|name| !group.names.iter().any(|it| it.eq_ignore_ascii_case(name)))
            {
                let error = Error::input(format!("the group has no worker called `{name}`"));
                return Err(self.error_at_group(index, "hold", error));
            }
            for (position, name) in group.names.iter().enumerate() {
                if !seen.insert(name.to_lowercase()) {
                    let keys = ["workers", &index.to_string(), "names", &position.to_string()];
                    return Err(Error::input(format!("the name `{name}` is used twice"))
                        .at(self.place_of(&keys))
                        .hint("a master takes one connection for each name"));
                }
            }
        }
        Ok(())
    }
}

impl Group {
    pub fn address(&self) -> Result<Address, String> {
        self.host.as_deref().map_or(Ok(Address::Local), str::parse)
    }

    pub fn holds(&self, name: &WorkerName) -> bool {
        match &self.hold {
            Hold::All(is_held) => *is_held,
            Hold::Names(names) => names.iter().any(|it| it.eq_ignore_ascii_case(name)),
        }
    }

    pub fn shares_ccache(&self) -> bool {
        self.share_ccache != Some(false)
    }

    pub fn storage(&self) -> Storage {
        Storage {
            uid: self.uid,
            mounts: self.mounts.clone(),
            work_directory: self.work_directory.clone(),
            ccache_directory: self.ccache_directory.clone(),
        }
    }

    pub fn password_path(&self, name: &WorkerName) -> String {
        self.password_file.replace("{name}", name)
    }

    pub(super) fn apply_overrides(&self, profile: &mut Profile) {
        let limits = &mut profile.limits;
        limits.cores = self.cores.or(limits.cores);
        limits.memory = self.memory.or(limits.memory);
        limits.jobs = self.jobs.or(limits.jobs);
        limits.link_jobs = self.link_jobs.or(limits.link_jobs);
        limits.ccache = self.ccache.unwrap_or(limits.ccache);
        limits.shm = self.shm.or(limits.shm);
        limits.open_files = self.open_files.or(limits.open_files);
        limits.locked_memory = self.locked_memory.or(limits.locked_memory);
        profile.env.extend(self.env.clone());
        let is_replaced = |old: &SecretSource| {
            self.secrets.iter().any(|new| (&new.variable, &new.file) == (&old.variable, &old.file))
        };
        profile.secrets.retain(|old| !is_replaced(old));
        profile.secrets.extend(self.secrets.iter().cloned());
        if let Some(gpu) = &mut profile.gpu {
            gpu.probe = self.probe.clone().or(gpu.probe.take());
        }
    }

    /// Returns the first key set in the group that requires a profile with a GPU.
    pub(super) fn gpu_only_key(&self) -> Option<&'static str> {
        let keys = [
            ("device", !self.device.is_empty()),
            ("arch", self.arch.is_some()),
            ("probe", self.probe.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
    }
}
