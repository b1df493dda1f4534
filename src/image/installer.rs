//! The containers in which layers are built. They run as root, unprivileged and without a network.
//!
//! The base layer's container starts with only a static BusyBox. Packages are installed into the
//! container's own root, without a chroot, so their scripts find `/proc` and `/dev`.

use std::io::Write;
use std::path::Path;

use super::oci::{LINUX32, Manifest, PATH};
use super::{Builder, Lock};
use crate::apt::{self, Index, Package, deb};
use crate::archive::{Entry, Kind, Writer};
use crate::config::{Arch, Request};
use crate::engine::{self, Container, ContainerSpec, Input, Mount, Streams};
use crate::error::{Doing, Result};

/// The installer keeps its own files under `/.botyard`, which is excluded from the image.
pub const BUSYBOX: &str = "/.botyard/busybox";
/// The image's shell, which exists once the Essential packages are unpacked.
pub const SHELL: &[&str] = &["/bin/sh"];
const BUSYBOX_PACKAGE: &str = "busybox-static";

/// The packages whose native builds speed up an emulated installation.
pub const NATIVE_PACKAGES: [&str; 7] =
    ["coreutils", "dpkg", "findutils", "grep", "openssl", "sed", "tar"];

/// The tmpfs mounts and their modes. They hold nearly all of the root's files, so writes are fast and
/// the layer does not depend on the host's filesystem.
const IN_MEMORY: [(&str, u32); 6] = [
    ("/tmp", 0o1777),
    ("/usr", 0o755),
    ("/etc", 0o755),
    ("/var", 0o755),
    ("/opt", 0o755),
    ("/.botyard/files", 0o755),
];

/// Resolves the packages that `host` needs to install an image of `arch`. `index` must be for `host`.
pub fn pin(index: &Index, host: Arch, arch: Arch) -> Result<Vec<Package>> {
    let tools = NATIVE_PACKAGES.into_iter().filter(|_| arch.native_host() != host);
    let requests: Vec<Request> = tools.chain([BUSYBOX_PACKAGE]).map(Request::any).collect();
    let packages = apt::resolve(index, &requests).map_err(|unresolved| unresolved.error);
    packages.doing(format_args!("pin the installer for {host} hosts"))
}

/// Returns the tag of the BusyBox image, and the package from which that image is made.
pub fn image_for(lock: &Lock, host: Arch) -> Result<(String, &Package)> {
    let package = lock.installer_for(host)?.iter().find(|it| it.name == BUSYBOX_PACKAGE);
    let package = package.ok_or_else(|| Lock::missing_pin_error(BUSYBOX_PACKAGE))?;
    Ok((format!("botyard-installer:{}", package.file.sha256.short()), package))
}

pub struct Installer {
    pub container: Container,
    is_linux32: bool,
    /// The container exits when its standard input closes, so it never outlives the botyard process.
    _open_streams: Streams,
}

impl Builder<'_> {
    pub(super) async fn start_base_installer(&self, lock: &Lock) -> Result<Installer> {
        let (tag, busybox) = image_for(lock, self.engine.arch)?;
        // The package is fetched even if the engine already has the BusyBox image, so that a later
        // rebuild finds everything it needs in the store.
        self.fetcher.apt.fetch_package(&busybox.file, lock.signer()).await?;
        if self.engine.image(&tag).await?.is_none() {
            self.load_busybox(&tag, busybox).await?;
        }
        self.start(lock, &tag, &[BUSYBOX, "cat"], &IN_MEMORY, &[("PATH", PATH), ("LC_ALL", "C")])
            .await
    }

    pub(super) async fn start_top_installer(&self, lock: &Lock, tag: &str) -> Result<Installer> {
        // If the image sets `NVIDIA_VISIBLE_DEVICES`, NVIDIA's runtime would take that as a request for
        // GPUs. So the installer overrides the variable.
        let no_gpus = [("NVIDIA_VISIBLE_DEVICES", "void")];
        let sets_variable = lock.image.env.keys().any(|name| &**name == no_gpus[0].0);
        self.start(
            lock,
            tag,
            &["/bin/cat"],
            &IN_MEMORY[..1],
            if sets_variable { &no_gpus } else { &[] },
        )
        .await
    }

    async fn start(
        &self,
        lock: &Lock,
        image: &str,
        cat: &[&str],
        in_memory: &[(&str, u32)],
        env: &[(&str, &str)],
    ) -> Result<Installer> {
        let tmpfs =
            |&(path, mode): &(&str, u32)| Mount::Tmpfs { path: path.to_owned(), owner: 0, mode };
        let spec = ContainerSpec {
            image: image.to_owned(),
            command: cat.iter().map(|word| word.to_string()).collect(),
            env: env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            labels: engine::labels("install", &[]),
            hostname: "botyard".to_owned(),
            as_root: true,
            mounts: in_memory.iter().map(tmpfs).collect(),
            network: Some("none".to_owned()),
            input: Input::Pipe,
            remove_on_exit: true,
            ..Default::default()
        };
        let container = self.engine.create(&spec).await?;
        let _open_streams = container.start(spec.input).await?;
        Ok(Installer { container, is_linux32: lock.is_linux32(), _open_streams })
    }

    async fn load_busybox(&self, tag: &str, package: &Package) -> Result<()> {
        let mut layer = Writer::new(self.store().draft()?, 0);
        let deb = self.store().file(package.file.sha256)?;
        deb::read_files(&deb, |entry, content| match entry.kind {
            Kind::File { .. } if entry.path.ends_with("bin/busybox") => {
                layer.add(Entry { path: Path::new(&BUSYBOX[1..]).to_owned(), ..entry }, content)
            }
            _ => Ok(()),
        })?;
        self.load(Manifest::of_files(tag, "installer", self.engine.arch, layer.finish()?.keep()?))
            .await
    }
}

impl Installer {
    /// Returns the command line that runs one task of `install.sh`.
    pub fn script(&self, epoch: u64, task: &[&str]) -> Vec<String> {
        let personality = if self.is_linux32 { &LINUX32[..] } else { &[] };
        let start = ["/bin/sh", "-c", include_str!("install.sh"), "install.sh", &epoch.to_string()];
        [personality, &start, task].concat().into_iter().map(String::from).collect()
    }

    /// Sends the entries that `fill` adds, and unpacks them at the container's root with BusyBox.
    pub async fn send(
        &self,
        fill: impl FnOnce(&mut Writer<&mut dyn Write>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let unpack = [BUSYBOX, "tar", "-x", "-C", "/"].map(String::from);
        self.pipe_tar(&[BUSYBOX, "sh"], &unpack, 0, fill)
            .await
            .doing("send packages to the installer")
    }

    pub async fn pipe_tar(
        &self,
        shell: &[&str],
        command: &[String],
        epoch: u64,
        fill: impl FnOnce(&mut Writer<&mut dyn Write>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let write = move |output: &mut dyn Write| {
            let mut archive = Writer::new(output, epoch);
            fill(&mut archive)?;
            archive.finish().map(drop)
        };
        self.container.exec_writing(shell, command, write).await
    }

    /// Removes the container, and returns `work`. An error in `work` takes precedence
    /// over a failed removal.
    pub async fn finish<T>(self, work: Result<T>) -> Result<T> {
        let removed = self.container.remove().await;
        work.and_then(|value| removed.map(|()| value))
    }
}
