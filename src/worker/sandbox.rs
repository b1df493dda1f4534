//! What a worker's container may do: its seccomp filter, its grants and its resource limits.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use serde::Serialize;

use super::Share;
use crate::config::{Grant, Image, Limits, Personality, Profile};
use crate::engine::{Ceilings, ContainerSpec, SeccompFilter};
use crate::error::{Error, Result};
use crate::image::{HOME, LINUX32, USER};
use crate::store::Digest;

#[derive(Clone, Debug, Serialize)]
pub struct Sandbox {
    pub grants: BTreeSet<Grant>,
    /// The digest of the seccomp filter. `None` if the engine filters nothing.
    pub seccomp: Option<Digest>,
    pub shm: u64,
    pub open_files: u64,
    pub locked_memory: u64,
    pub core_dump: u64,
}

impl Sandbox {
    /// Lowers each default to what the host allows. Fails if the profile itself asks for more than that.
    pub fn of(
        Profile { limits, grants, .. }: &Profile,
        share: &Share,
        ceilings: &Ceilings,
    ) -> Result<Self> {
        let limit = |key: &str, asked: Option<u64>, usual: u64, ceiling: u64| match asked {
            Some(asked) if asked > ceiling => {
                let show = |it: u64| {
                    if key == "open-files" { it.to_string() } else { ByteSize(it).to_string() }
                };
                Err(Error::environment(format!("`{key}` is {}, and the host allows {}", show(asked), show(ceiling)))
                    .hint(format!("lower `{key}`, or raise the hard limit of the engine and of your login on the host")))
            }
            asked => Ok(asked.unwrap_or(usual.min(ceiling))),
        };
        let usual_core_dump = Limits::default().core_dump;
        let core_dump =
            Some(limits.core_dump).filter(|size| *size != usual_core_dump).map(|size| size.0);
        let open_files = limits.open_files.map(|count| count.get() as u64);
        let locked_memory = limits.locked_memory.map(|size| size.0);
        Ok(Self {
            grants: grants.clone(),
            seccomp: Some(seccomp_filter(grants).digest()),
            shm: limits.shm.map_or(share.memory / 2, |size| size.0),
            open_files: limit(
                "open-files",
                open_files,
                ceilings.usual_open_files(),
                ceilings.open_files,
            )?,
            locked_memory: limit(
                "locked-memory",
                locked_memory,
                share.memory,
                ceilings.locked_memory,
            )?,
            core_dump: limit("core-dump", core_dump, usual_core_dump.0, ceilings.core_dump)?,
        })
    }

    /// `uid` replaces the image's user.
    pub(super) fn apply(&self, spec: &mut ContainerSpec, image: &Image, uid: Option<u32>) {
        spec.seccomp = Some(seccomp_filter(&self.grants));
        (spec.shm, spec.open_files) = (Some(self.shm), Some(self.open_files));
        (spec.locked_memory, spec.core_dump) = (Some(self.locked_memory), self.core_dump);
        spec.user = uid.map(|uid| format!("{uid}:{uid}"));

        let capabilities = Vec::from_iter(self.grants.iter().flat_map(|grant| grant.capability()));
        if !capabilities.is_empty() {
            keep_capabilities(spec, &capabilities, image, uid.map_or(USER, u64::from));
        }
        // Without `HOME`, the engine would use the home directory of whichever user in `/etc/passwd` has
        // the container's user id.
        if spec.user.is_some() && image.env.keys().all(|name| &**name != "HOME") {
            spec.env.entry("HOME".to_owned()).or_insert(HOME.to_owned());
        }
    }
}

fn seccomp_filter(grants: &BTreeSet<Grant>) -> SeccompFilter {
    SeccompFilter { granted: grants.iter().flat_map(|grant| grant.syscalls()).copied().collect() }
}

/// Docker and Kubernetes give capabilities only to root. So the container starts as root, and its entry
/// point changes to the worker's user and keeps the capabilities. The init process stays root, and needs
/// KILL to pass signals on.
fn keep_capabilities(
    spec: &mut ContainerSpec,
    capabilities: &[&'static str],
    image: &Image,
    uid: u64,
) {
    let list = Vec::from_iter(capabilities.iter().map(|name| format!("+{}", name.to_lowercase())))
        .join(",");
    let setpriv =
        format!("/usr/bin/setpriv --reuid={uid} --inh-caps={list} --ambient-caps={list} --");
    let linux32 = LINUX32.into_iter().filter(|_| image.personality == Some(Personality::Linux32));
    spec.entry_point = Some(setpriv.split(' ').chain(linux32).map(String::from).collect());
    spec.user = Some(format!("0:{uid}"));
    spec.capabilities = [&["KILL", "SETUID"], capabilities].concat();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_is_lowered_to_the_hosts_limit_and_a_profiles_own_value_is_refused() {
        let share = Share { cpus: Default::default(), memory: 8 << 30, jobs: 1, link_jobs: 1 };
        let tight =
            Ceilings { open_files: 20_000, locked_memory: 8 << 20, core_dump: 0, ..Ceilings::NONE };
        let of = |limits: &str, ceilings| {
            let profile = toml::from_str(&format!("image = 'a'\n[limits]\n{limits}")).unwrap();
            let sandbox =
                Sandbox::of(&profile, &share, ceilings).map_err(|error| error.to_string())?;
            Ok::<_, String>([
                sandbox.shm,
                sandbox.open_files,
                sandbox.locked_memory,
                sandbox.core_dump,
            ])
        };
        assert_eq!(of("", &Ceilings::NONE), Ok([4 << 30, 65_536, 8 << 30, 64 << 20]));
        assert_eq!(of("", &tight), Ok([4 << 30, 20_000, 8 << 20, 0]));
        assert_eq!(
            of("shm = '1GiB'\nopen-files = 1024\nlocked-memory = '0'", &tight),
            Ok([1 << 30, 1024, 0, 0])
        );
        assert_eq!(
            of("open-files = 20001", &tight),
            Err("`open-files` is 20001, and the host allows 20000".into())
        );
        assert!(
            of("locked-memory = '9MiB'", &tight).is_err()
                && of("core-dump = '1MiB'", &tight).is_err()
        );
    }
}
