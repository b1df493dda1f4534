//! Native tools for an emulated installation, and for a base image.
//!
//! Under qemu, starting `sed` or `ln` costs far more than the work that the program does. So the
//! installer's `PATH` starts with copies of such tools that are built for the host's architecture.
//! These copies come from the image's distribution, and their results do not depend on the
//! architecture.
//!
//! The same tools make the layers above a base image, which need not have GNU's tar and find.

use std::io::Write;
use std::path::Path;

use futures_util::future::try_join_all;

use super::installer::{Installer, NATIVE_PACKAGES, add_busybox, image_for};
use super::lock::stages_and_hashes;
use super::{Builder, Lock};
use crate::apt::{Package, deb};
use crate::archive::{Entry, Kind, Writer};
use crate::config::Arch;
use crate::error::Result;
use crate::store::{Blob, Digest, Store};

/// The directory of the native tools. `install.sh` puts its `bin` on the `PATH`.
const NATIVE_DIRECTORY: &str = ".botyard/files/native";

/// Returns whether a program from `NATIVE_PACKAGES` gives the same results on every architecture.
fn is_arch_independent(package: &str, program: &str) -> bool {
    match package {
        "coreutils" => !["arch", "uname"].contains(&program),
        "dpkg" => ["dpkg-deb", "dpkg-split", "update-alternatives"].contains(&program),
        _ => true,
    }
}

impl Builder<'_> {
    pub(super) async fn send_native_tools(&self, installer: &Installer, lock: &Lock) -> Result<()> {
        let host = self.engine.arch;
        if lock.arch().native_host() == host {
            return Ok(());
        }
        let packages = lock.installer_for(host)?.to_vec();
        try_join_all(
            packages
                .iter()
                .map(|package| self.fetcher.apt.fetch_package(&package.file, lock.signer())),
        )
        .await?;
        // A package's script may test whether a tool exists, so only tools that the image has are added.
        let mut wanted = NATIVE_PACKAGES.to_vec();
        wanted.retain(|name| lock.packages.iter().any(|package| package.name == *name));
        let store = self.store().clone();
        let add = move |tree: &mut Writer<&mut dyn Write>| {
            packages.iter().try_for_each(|package| {
                add_package(tree, &store, package, wanted.contains(&&*package.name), host)
            })
        };
        installer.send(add).await
    }

    /// Returns a layer with BusyBox and the native tools. Only a build's temporary images get this
    /// layer.
    pub(super) async fn tools_layer(&self, lock: &Lock) -> Result<Blob> {
        let (host, store) = (self.engine.arch, self.store());
        let packages = lock.installer_for(host)?;
        try_join_all(
            packages.iter().map(|it| self.fetcher.apt.fetch_package(&it.file, lock.signer())),
        )
        .await?;
        let work = async {
            let mut layer = Writer::new(store.draft()?, 0);
            add_busybox(&mut layer, store, image_for(lock, host)?.1)?;
            for package in packages {
                add_package(
                    &mut layer,
                    store,
                    package,
                    NATIVE_PACKAGES.contains(&&*package.name),
                    host,
                )?;
            }
            layer.finish()?.keep()
        };
        store.derive(Digest::of_value(&("tools", stages_and_hashes(packages))), work).await
    }
}

/// Adds a package's libraries. With `with_programs`, also adds its programs, each with a wrapper script
/// that runs the program against the native libraries.
fn add_package(
    tree: &mut Writer<impl Write>,
    store: &Store,
    package: &Package,
    with_programs: bool,
    host: Arch,
) -> Result<()> {
    let loader = if host == Arch::Amd64 { "ld-linux-x86-64.so.2" } else { "ld-linux-aarch64.so.1" };
    deb::read_files(&store.file(package.file.sha256)?, |entry, content| {
        let folder = entry.path.parent().unwrap_or(Path::new(""));
        let name = entry.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_file = matches!(entry.kind, Kind::File { .. });
        if folder.ends_with(host.multiarch()) && name.contains(".so") {
            tree.add(
                Entry { path: format!("{NATIVE_DIRECTORY}/lib/{name}").into(), ..entry },
                content,
            )?;
        } else if entry.path.ends_with("bin/busybox") && is_file {
            // The wrapper scripts run this copy of BusyBox. `BUSYBOX` is on the engine's file system,
            // which is slower than the tmpfs that holds this copy.
            tree.add(
                Entry { path: format!("{NATIVE_DIRECTORY}/busybox").into(), ..entry },
                content,
            )?;
        } else if folder.ends_with("bin") && is_file && with_programs {
            let mut program = Vec::new();
            content.read_to_end(&mut program)?;
            if program.starts_with(b"\x7fELF") && is_arch_independent(&package.name, &name) {
                let script = format!(
                    "#!/{NATIVE_DIRECTORY}/busybox sh\nexec /{NATIVE_DIRECTORY}/lib/{loader} --library-path /{NATIVE_DIRECTORY}/lib \
                     --argv0 '{name}' '/{NATIVE_DIRECTORY}/real/{name}' \"$@\"\n"
                );
                tree.file(format!("{NATIVE_DIRECTORY}/real/{name}"), 0o755, &program)?;
                tree.file(format!("{NATIVE_DIRECTORY}/bin/{name}"), 0o755, script.as_bytes())?;
            }
        }
        Ok(())
    })
}
