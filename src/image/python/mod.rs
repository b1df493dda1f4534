//! An image's Python packages. pip resolves them inside the image, so that markers and platform tags
//! are those of the image's own Python. The lock pins each wheel, and the installation has no network.

mod index;
mod resolve;

use std::io::Write;

use futures_util::future::try_join_all;

use self::index::Indexes;
use super::installer::Installer;
use super::layer::unpack;
use super::pinned::PythonPackages;
use super::wheel::Wheel;
use super::{Builder, Lock};
use crate::archive::Writer;
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::ui;

/// The container's directory for wheels, which is in memory.
const WHEELS: &str = "/tmp/botyard-wheels";

/// Returns the command line that runs pip from its wheel in `WHEELS`, and ignores the image's settings
/// for pip.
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
        try_join_all(missing.iter().map(|wheel| indexes.fetch(wheel))).await?;
        missing.iter().try_for_each(|wheel| {
            fetcher.store.note_remote_origin(&wheel.file.to_string(), wheel.blob)
        })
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
        let _bar = ui::activity(format_args!(
            "Installing {}",
            ui::count(python.wheels.len(), "Python package")
        ));
        lock.fetch_wheels(self.fetcher).await?;
        self.send_wheels(installer, python.all().cloned().collect()).await?;

        let quoted = |words: Vec<String>| {
            shlex::try_join(words.iter().map(String::as_str)).map_err(Error::input)
        };
        let files = || python.wheels.iter().map(|wheel| &wheel.file);
        let script = format!(
            "wheels={WHEELS} pip=({}) projects=({}) requirements=({})\n{}",
            quoted(pip(lock, &python.pip))?,
            quoted(files().map(|file| file.project()).collect())?,
            quoted(files().map(|file| file.requirement()).collect())?,
            include_str!("install.sh"),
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
