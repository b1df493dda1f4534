//! The installers: the containers in which layers are built. They run as root, but not in privileged
//! mode, and have no network.
//!
//! The distribution layer's container starts with only a static BusyBox. Packages are installed into the
//! container's own root, without a chroot, so their scripts find `/proc` and `/dev`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use super::oci::{LINUX32, Manifest, PATH, environment};
use super::temporary::TemporaryImages;
use super::{Builder, Lock};
use crate::apt::{self, Index, Package, deb};
use crate::archive::{EPOCH, Entry, Kind, Writer};
use crate::config::{Arch, Image, Request};
use crate::engine::{self, Container, ContainerSpec, Input, Mount, Streams};
use crate::error::{Doing, Result};
use crate::store::{Blob, Digest, Store};

/// The installer keeps its own files under `/.botyard`, which is excluded from the image.
pub const BUSYBOX: &str = "/.botyard/busybox";
/// The image's shell, which exists once the Essential packages are unpacked.
pub const SHELL: &[&str] = &["/bin/sh"];
/// The directory of the host's native tools. If it exists, `install.sh` puts it first on the `PATH`.
const TOOLS: &str = "/.botyard/files/native/bin";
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
    OWN_FILES,
];
const OWN_FILES: (&str, u32) = ("/.botyard/files", 0o755);

/// Resolves the packages that `host` needs to install an image. `index` must be for `host`.
pub fn pin(index: &Index, host: Arch, image: &Image) -> Result<Vec<Package>> {
    let is_emulated = image.arch.is_some_and(|arch| arch.native_host() != host);
    // A base image need not have GNU's tar and find.
    let tools = NATIVE_PACKAGES.into_iter().filter(|_| is_emulated || image.from.is_some());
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
    /// Whether the container has the layer that provides `TOOLS`. Only an image with a base image gets
    /// that layer.
    has_tools_layer: bool,
    /// The container exits when its standard input closes, so it never outlives the botyard process.
    _open_streams: Streams,
}

impl Builder<'_> {
    pub(super) async fn start_distribution_installer(&self, lock: &Lock) -> Result<Installer> {
        let (tag, busybox) = image_for(lock, self.engine.arch)?;
        // The package is fetched even if the engine already has the BusyBox image, so that a later
        // rebuild finds everything it needs in the store.
        self.fetcher.apt.fetch_package(&busybox.file, lock.signer()).await?;
        if self.engine.image(&tag).await?.is_none() {
            self.load_busybox(&tag, busybox).await?;
        }
        let spec = ContainerSpec {
            command: [BUSYBOX, "cat"].map(String::from).into(),
            env: variables(&[("PATH", PATH), ("LC_ALL", "C")])
                .into_iter()
                .chain(plain_cpu(lock))
                .collect(),
            omits_network_files: lock.version.has_plain_network_files(),
            ..installer_spec(&tag, &IN_MEMORY)
        };
        self.start(lock, spec).await
    }

    /// Starts a container of `layers`, in which the next layer is made. `inputs` identifies that layer.
    pub(super) async fn start_layer_installer(
        &self,
        lock: &Lock,
        layers: &[Blob],
        inputs: Digest,
        temporary_images: &TemporaryImages,
    ) -> Result<Installer> {
        self.start(lock, self.spec_on_layers(lock, layers, inputs, temporary_images).await?).await
    }

    /// Like `start_layer_installer`, but a package may replace `/etc/resolv.conf` and `/etc/hosts`.
    pub(super) async fn start_package_installer(
        &self,
        lock: &Lock,
        layers: &[Blob],
        inputs: Digest,
        temporary_images: &TemporaryImages,
    ) -> Result<Installer> {
        let mut spec = self.spec_on_layers(lock, layers, inputs, temporary_images).await?;
        spec.env.extend(plain_cpu(lock));
        // With a base image, the installer's own files come from `tools_layer`, and a tmpfs would hide
        // them.
        if lock.base.is_none() {
            spec.mounts.push(tmpfs(&OWN_FILES));
            spec.env.extend(variables(&[("LC_ALL", "C")]));
        }
        self.start(lock, ContainerSpec { omits_network_files: true, ..spec }).await
    }

    /// Starts a container of `layers` that has the host's network, in which pip resolves requirements.
    pub(super) async fn start_resolver(
        &self,
        lock: &Lock,
        layers: &[Blob],
        temporary_images: &TemporaryImages,
    ) -> Result<Installer> {
        let spec = self
            .spec_on_layers(lock, layers, Digest::of_value(&("pip", layers)), temporary_images)
            .await?;
        self.start(lock, ContainerSpec { network: Some("host".to_owned()), ..spec }).await
    }

    async fn spec_on_layers(
        &self,
        lock: &Lock,
        layers: &[Blob],
        inputs: Digest,
        temporary_images: &TemporaryImages,
    ) -> Result<ContainerSpec> {
        let (tag, mut layers) =
            (self.register_temporary_tag(temporary_images, inputs)?, layers.to_vec());
        if lock.base.is_some() {
            layers.push(self.tools_layer(lock).await?);
        }
        self.load(Manifest::of_temporary_image(&tag, lock, layers)).await?;
        self.is_emulated(&tag, lock).await?;
        // If the image sets `NVIDIA_VISIBLE_DEVICES`, NVIDIA's runtime would take that as a request for
        // GPUs. So the installer overrides the variable.
        let mut env = variables(&[("NVIDIA_VISIBLE_DEVICES", "void")]);
        env.retain(|name, _| environment(lock).contains_key(name));
        Ok(ContainerSpec {
            command: vec!["/bin/cat".to_owned()],
            env,
            ..installer_spec(&tag, &IN_MEMORY[..1])
        })
    }

    async fn start(&self, lock: &Lock, spec: ContainerSpec) -> Result<Installer> {
        let container = self.engine.create(&spec).await?;
        let _open_streams = container.start(spec.input).await?;
        Ok(Installer {
            container,
            is_linux32: lock.is_linux32(),
            has_tools_layer: lock.base.is_some(),
            _open_streams,
        })
    }

    async fn load_busybox(&self, tag: &str, package: &Package) -> Result<()> {
        let mut layer = Writer::new(self.store().draft()?, 0);
        add_busybox(&mut layer, self.store(), package)?;
        self.load(Manifest::of_files(tag, "installer", self.engine.arch, layer.finish()?.keep()?))
            .await
    }
}

pub fn add_busybox(layer: &mut Writer<impl Write>, store: &Store, package: &Package) -> Result<()> {
    deb::read_files(&store.file(package.file.sha256)?, |entry, content| match entry.kind {
        Kind::File { .. } if entry.path.ends_with("bin/busybox") => {
            layer.add(Entry { path: Path::new(&BUSYBOX[1..]).to_owned(), ..entry }, content)
        }
        _ => Ok(()),
    })
}

/// Debian's arm64 programs sign their return addresses, which qemu emulates very slowly. This variable
/// selects a processor without that feature, and has no effect on real hardware.
fn plain_cpu(lock: &Lock) -> Option<(String, String)> {
    (lock.arch() == Arch::Arm64 && lock.base.is_none() && lock.version.emulates_plain_cpu())
        .then(|| ("QEMU_CPU".to_owned(), "cortex-a57".to_owned()))
}

fn tmpfs(&(path, mode): &(&str, u32)) -> Mount {
    Mount::Tmpfs { path: path.to_owned(), owner: 0, mode }
}

fn installer_spec(image: &str, in_memory: &[(&str, u32)]) -> ContainerSpec {
    ContainerSpec {
        image: image.to_owned(),
        labels: engine::labels("install", &[]),
        hostname: "botyard".to_owned(),
        as_root: true,
        mounts: in_memory.iter().map(tmpfs).collect(),
        network: Some("none".to_owned()),
        input: Input::Pipe,
        remove_on_exit: true,
        ..Default::default()
    }
}

fn variables(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

impl Installer {
    /// Returns a command line that runs `words` under `linux32` if the image has that personality.
    pub fn command(&self, words: &[&str]) -> Vec<String> {
        let personality = if self.is_linux32 { &LINUX32[..] } else { &[] };
        [personality, words].concat().into_iter().map(String::from).collect()
    }

    /// Returns the command line of a script that needs GNU's tools. The command sets `PATH`, because the
    /// image's own `PATH` may lack these tools.
    pub fn with_tools(&self, script: &str) -> Vec<String> {
        ["/bin/sh", "-c", &format!("PATH={TOOLS}:/usr/bin:/bin\n{script}")].map(String::from).into()
    }

    /// Runs a bash script with the image's own programs and variables.
    pub async fn run(&self, script: &str) -> Result<()> {
        let own_path =
            if self.has_tools_layer { format!("PATH=${{PATH#{TOOLS}:}}; ") } else { String::new() };
        self.container.exec(&self.script(EPOCH, &["run", &(own_path + script)]), |_| {}).await
    }

    /// Returns the command line that runs one task of `install.sh`.
    pub fn script(&self, epoch: u64, task: &[&str]) -> Vec<String> {
        let start = ["/bin/sh", "-c", include_str!("install.sh"), "install.sh", &epoch.to_string()];
        self.command(&[&start, task].concat())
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
