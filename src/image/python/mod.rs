//! An image's Python packages. pip resolves them inside the image, so that markers and platform tags
//! are those of the image's own Python. The lock pins each wheel, and the installation has no network.

mod index;
mod resolve;
mod wheel;

use std::io::Write;

use futures_util::future::try_join_all;

use self::index::Indexes;
pub use self::wheel::{Wheel, WheelName};
use super::custom::unpack;
use super::installer::Installer;
use super::{Builder, Lock};
use crate::archive::Writer;
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::ui;

/// The container's directory for wheels, which is in memory.
const WHEELS: &str = "/tmp/botyard-wheels";

#[derive(Clone, Debug, PartialEq)]
pub struct PythonPackages {
    /// The version of the image's Python, such as `3.11`.
    pub version: String,
    /// pip's own wheel, which runs without being installed.
    pub installer: Wheel,
    pub wheels: Vec<Wheel>,
}

impl PythonPackages {
    pub fn all(&self) -> impl Iterator<Item = &Wheel> {
        self.wheels.iter().chain([&self.installer])
    }
}

/// Returns the words that run pip from its wheel in `WHEELS`, with none of the image's settings for pip.
fn pip(lock: &Lock, installer: &Wheel) -> Vec<String> {
    let program = format!("{WHEELS}/{}/pip", installer.file);
    [
        lock.image.python(),
        &program,
        "--isolated",
        "--disable-pip-version-check",
        "--no-cache-dir",
        "--no-input",
    ]
    .map(String::from)
    .into()
}

impl Lock {
    /// Makes sure that the store has each wheel intact.
    pub(super) async fn fetch_wheels(&self, fetcher: &Fetcher) -> Result<()> {
        let wheels = self.python.iter().flat_map(PythonPackages::all);
        let missing =
            Vec::from_iter(wheels.filter(|wheel| !fetcher.store.has_intact(wheel.blob.sha256)));
        if missing.is_empty() {
            return Ok(());
        }
        let indexes = Indexes::of_host(&fetcher.downloader).await?;
        try_join_all(missing.into_iter().map(|wheel| indexes.fetch(wheel))).await.map(drop)
    }

    pub fn has_wheel(&self, project: &str) -> bool {
        self.python
            .iter()
            .flat_map(|python| &python.wheels)
            .any(|wheel| wheel.file.project() == project)
    }
}

impl Builder<'_> {
    pub(super) async fn install_wheels(&self, installer: &Installer, lock: &Lock) -> Result<()> {
        let Some(python) = lock.python.as_ref().filter(|python| !python.wheels.is_empty()) else {
            return Ok(());
        };
        let _bar = ui::stage(format_args!(
            "Installing {}",
            ui::count(python.wheels.len(), "Python package")
        ));
        lock.fetch_wheels(self.fetcher).await?;
        self.send_wheels(installer, python.all().cloned().collect()).await?;

        let mut words = pip(lock, &python.installer);
        words.extend(
            [
                "install",
                "--quiet",
                "--no-index",
                "--no-deps",
                "--no-warn-script-location",
                "--find-links",
                WHEELS,
            ]
            .map(String::from),
        );
        // pip cannot remove what dpkg has installed, and Debian's Python prefers pip's directory anyway.
        let replace =
            if lock.distro().is_some() { "--ignore-installed" } else { "--force-reinstall" };
        words.push(replace.to_owned());
        words.extend(python.wheels.iter().map(|wheel| wheel.file.requirement()));
        // Only newer versions of pip know this option, and only they would refuse to install.
        let script = r#"if [[ $("${@:1:2}" install --help) == *--break-system-packages* ]]; then set -- "$@" --break-system-packages; fi; exec "$@""#;
        let script = format!(
            "set -- {}; {script}",
            shlex::try_join(words.iter().map(String::as_str)).map_err(Error::input)?
        );
        installer.run(&script).await.doing("install the Python packages")
    }

    async fn send_wheels(&self, installer: &Installer, wheels: Vec<Wheel>) -> Result<()> {
        let store = self.store().clone();
        let fill = move |tree: &mut Writer<&mut dyn Write>| {
            wheels.iter().try_for_each(|wheel| {
                tree.copy(wheel.file.to_string(), &store.file(wheel.blob.sha256)?)
            })
        };
        unpack(installer, WHEELS, fill).await
    }
}
