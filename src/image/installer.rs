//! The container in which dpkg runs. It starts with nothing but a static BusyBox, and the new root
//! is its own root: so the packages' scripts find `/proc` and `/dev`, with no privilege.

use std::io::Write;
use std::path::Path;

use super::oci::{Manifest, PATH};
use super::{Builder, Lock};
use crate::apt::{self, Index, Package, Unresolved, deb};
use crate::archive::{Entry, Kind, Writer};
use crate::config::Request;
use crate::engine::{self, Container, ContainerSpec, Input, Mount, Streams};
use crate::error::{Doing, Error, Result};

/// All that belongs to the installer, and not to the image, is under here.
pub const HOME: &str = "/.botyard";
const BUSYBOX: &str = "/.botyard/busybox";

/// Where nearly all of a root's files are. In memory they are written quickly, and read back in the
/// same way whatever the host's filesystem is.
const IN_MEMORY: [(&str, u32); 6] = [
    ("/usr", 0o755),
    ("/etc", 0o755),
    ("/var", 0o755),
    ("/opt", 0o755),
    ("/tmp", 0o1777),
    ("/.botyard/files", 0o755),
];

/// What a host of the index's architecture needs.
pub fn pin(index: &Index) -> Result<Vec<Package>, Unresolved> {
    apt::resolve(index, &[Request::any("busybox-static")])
}

pub struct Installer {
    pub container: Container,
    /// The container lives while its input is open. So it ends with botyard, however that ends.
    _lifeline: Streams,
}

impl Builder<'_> {
    pub(super) async fn start_installer(&self, lock: &Lock) -> Result<Installer> {
        let env = [
            ("PATH", PATH),
            ("DEBIAN_FRONTEND", "noninteractive"),
            ("LC_ALL", "C"),
            ("TZ", "UTC"),
            ("PERL_HASH_SEED", "0"),
            ("PYTHONHASHSEED", "0"),
            // Scripts compile what they mean to. Anything else would depend on what they imported.
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ];
        let spec = ContainerSpec {
            image: self.installer_image(lock).await?,
            command: vec![BUSYBOX.to_owned(), "cat".to_owned()],
            env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
            labels: engine::labels("install", &[]),
            hostname: "botyard".to_owned(),
            as_root: true,
            mounts: IN_MEMORY
                .map(|(path, mode)| Mount::Tmpfs { path: path.to_owned(), mode })
                .into(),
            network: Some("none".to_owned()),
            input: Input::Pipe,
            remove_on_exit: true,
            ..Default::default()
        };
        let container = self.engine.create(&spec).await?;
        Ok(Installer { _lifeline: container.start(spec.input).await?, container })
    }

    async fn installer_image(&self, lock: &Lock) -> Result<String> {
        let host = self.engine.arch;
        let busybox = lock
            .installer
            .get(&host)
            .and_then(|all| all.iter().find(|it| it.name == "busybox-static"));
        let busybox = &busybox
            .ok_or_else(|| Error::input(format!("the lock has no installer for {host}")))?
            .file;
        let tag = format!("botyard-installer:{}", busybox.sha256.short());
        if self.engine.image(&tag).await?.is_some() {
            return Ok(tag);
        }
        self.apt.fetch(busybox).await?;
        let mut layer = Writer::new(self.store().draft()?, 0);
        deb::read_files(&self.store().file(busybox.sha256)?, |entry, content| match entry.kind {
            Kind::File { .. } if entry.path.ends_with("bin/busybox") => {
                layer.add(Entry { path: Path::new(&BUSYBOX[1..]).to_owned(), ..entry }, content)
            }
            _ => Ok(()),
        })?;
        self.load(Manifest::of_installer(&tag, host, layer.finish()?.keep()?)).await?;
        Ok(tag)
    }
}

impl Installer {
    /// Unpacks at the root whatever `fill` adds to the archive.
    pub async fn send(
        &self,
        fill: impl FnOnce(&mut Writer<&mut dyn Write>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let write = |output: &mut dyn Write| {
            let mut archive = Writer::new(output, 0);
            fill(&mut archive)?;
            archive.finish().map(drop)
        };
        let unpack = [BUSYBOX, "tar", "-x", "-C", "/"];
        self.container.exec_writing(&unpack, write).await.doing("send packages to the installer")
    }
}
