//! The files that a group's workers use on their host: mounts, other disks, and the user id.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Image;
use super::values::checked_text;

/// The directories in a container whose whole content belongs to botyard or to the engine. botyard's
/// agent, which runs in each worker, deletes files in some of these directories.
const OWN_TREES: [&str; 10] = [
    "/botyard",
    "/built",
    "/ccache",
    "/dev",
    "/home/botyard",
    "/host",
    "/proc",
    "/sys",
    "/tmp",
    "/work",
];
/// The paths that a worker needs in order to start. A mount may be inside one of these directories.
const NEEDED: [&str; 7] =
    ["/bin/sh", "/etc/passwd", "/lib", "/lib64", "/sbin", "/usr/bin", "/usr/lib"];
/// The links to the SDKs.
const SDK_LINKS: [&str; 3] = ["/buildbot/Externals", "/opt/cuda", "/opt/rocm"];

checked_text!(
    /// An absolute path, with no `..`.
    AbsolutePath,
    |text| {
        let parts = Vec::from_iter(text.split('/').filter(|part| !["", "."].contains(part)));
        if !text.starts_with('/') || parts.contains(&"..") || text.contains(char::is_control) {
            return Err(format!("{text:?} is not an absolute path\nstart from `/`, with no `..`"));
        }
        Ok(format!("/{}", parts.join("/")))
    }
);

impl AbsolutePath {
    pub fn path(&self) -> PathBuf {
        PathBuf::from(&**self)
    }
}

/// A file or a directory of the host that appears in the workers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "a table such as { from = \"/srv/data\", to = \"/mnt/data\" }")]
pub struct HostMount {
    pub from: AbsolutePath,
    pub to: AbsolutePath,
    #[serde(default = "yes")]
    pub read_only: bool,
}

fn yes() -> bool {
    true
}

impl HostMount {
    /// Returns a container path that the mount conflicts with: either a path that the worker needs and
    /// the mount would hide, or a directory in `OWN_TREES` that the mount would be inside.
    pub fn conflict(&self, image: &Image) -> Option<String> {
        let sdks = Vec::from_iter(image.sdks().map(|sdk| sdk.root()));
        let links = SDK_LINKS.into_iter().filter(|_| !sdks.is_empty());
        let to = match self.to.path().strip_prefix(SDK_LINKS[0]) {
            Ok(rest) if !sdks.is_empty() => Path::new("/Externals").join(rest),
            _ => self.to.path(),
        };
        let mut needed =
            NEEDED.into_iter().chain(OWN_TREES).chain(links).chain(sdks.iter().map(|it| &**it));
        let covered = needed.find(|path| Path::new(path).starts_with(&to));
        covered.or(OWN_TREES.into_iter().find(|tree| to.starts_with(tree))).map(str::to_owned)
    }
}

/// A lab group's settings for the user id, mounts and directories on the host. The default value is for
/// a worker that belongs to no group.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub uid: Option<u32>,
    pub mounts: Vec<HostMount>,
    pub work_directory: Option<AbsolutePath>,
    pub ccache_directory: Option<AbsolutePath>,
}

impl Storage {
    /// Returns whether botyard must set the owner of the worker's directories. With a custom user id or
    /// a directory on the host, the directories would otherwise belong to another user.
    pub fn needs_new_owner(&self) -> bool {
        self.uid.is_some() || self.work_directory.is_some() || self.ccache_directory.is_some()
    }

    /// Returns each path that must exist on the host, with the group's key that names the path.
    pub fn host_paths(&self) -> impl Iterator<Item = (&'static str, &AbsolutePath)> {
        let mounts = self.mounts.iter().map(|mount| ("mounts", &mount.from));
        let work = self.work_directory.iter().map(|path| ("work-directory", path));
        mounts
            .chain(work)
            .chain(self.ccache_directory.iter().map(|path| ("ccache-directory", path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_may_neither_cover_nor_enter_what_botyard_needs() {
        let image: Image =
            toml::from_str("distro = 'debian:trixie'\nrocm = [{ version = '7.2.4' }]").unwrap();
        for (to, conflict) in [
            ("/mnt/fs", None),
            ("/workspace", None),
            ("/usr/lib/sysroot", None),
            ("/Externals/hip/Blender_Scenes", None),
            ("/", Some("/bin/sh")),
            ("/home", Some("/home/botyard")),
            ("//work/./data/", Some("/work")),
            ("/usr", Some("/usr/bin")),
            ("/opt", Some("/opt/cuda")),
            ("/buildbot/Externals/hip", Some("/Externals/hip/rocm-7.2.4")),
        ] {
            let mount =
                HostMount { from: "/a".parse().unwrap(), to: to.parse().unwrap(), read_only: true };
            assert_eq!(mount.conflict(&image).as_deref(), conflict, "{to}");
        }
    }
}
