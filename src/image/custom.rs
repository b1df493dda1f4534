//! The top layer: an image's own files, links, Python packages and commands. botyard applies them in a
//! container that runs a temporary image of the lower layers, and the top layer holds the resulting
//! changes.

use std::io::{BufReader, Write};

use super::input::PinnedInput;
use super::installer::Installer;
use super::layer::{list_files, split, unpack};
use super::lost_changes::NonLayerState;
use super::oci::environment;
use super::stage::StageFiles;
use super::temporary::TemporaryImages;
use super::{Builder, Lock};
use crate::archive::{Entry, Kind, Writer, read_tar};
use crate::config::{AddedFile, Image, Location};
use crate::error::{Doing, Error, Result};
use crate::store::{Blob, Digest};
use crate::ui;

impl Builder<'_> {
    pub(super) async fn custom_layer(
        &self,
        lock: &Lock,
        is_build_stage: bool,
        below: &[Blob],
        temporary_images: &TemporaryImages,
    ) -> Result<Option<Blob>> {
        let Image { files, commands, .. } = &lock.image;
        let links = links(&lock.image);
        let has_more =
            lock.python.is_some() || !lock.checkouts.is_empty() || !lock.stages.is_empty();
        if files.is_empty() && commands.is_empty() && links.is_empty() && !has_more {
            return Ok(None);
        }
        let sources = files.iter().map(|file| source_of(lock, file)).collect::<Result<Vec<_>>>()?;
        let inputs = Digest::of_value(&(
            if is_build_stage { "stage" } else { "top" },
            lock.version,
            lock.is_linux32(),
            below,
            files,
            sources,
            links,
            commands,
            environment(lock),
            has_more.then(|| lock.digest()),
        ));
        let work = async {
            let outputs = self.stage_outputs(lock, temporary_images).await?;
            let _bar = ui::activity("Making the top layer");
            let installer =
                self.start_layer_installer(lock, below, inputs, temporary_images).await?;
            let layer = self
                .customise(
                    &installer,
                    lock,
                    outputs,
                    lock.version.refuses_lost_changes() && !is_build_stage,
                )
                .await;
            installer.finish(layer).await
        };
        self.store().derive(inputs, work).await.map(Some)
    }

    /// With `is_strict`, a change that a layer cannot hold is an error.
    async fn customise(
        &self,
        installer: &Installer,
        lock: &Lock,
        outputs: Vec<StageFiles>,
        is_strict: bool,
    ) -> Result<Blob> {
        let before = list_files(installer).await?;
        let non_layer_state =
            if is_strict { Some(NonLayerState::of(installer).await?) } else { None };
        for (link, root) in links(&lock.image) {
            let (directory, name) = split(&link);
            unpack(installer, &directory, |tree| tree.symlink(name, root))
                .await
                .doing(format_args!("make the link {link}"))?;
        }
        for file in &lock.image.files {
            if !file.to.ends_with('/')
                && !is_tree(lock, file)?
                && before.has_directory(file.to[1..].as_ref())
            {
                return Err(Error::input(format!(
                    "a file cannot replace the directory {}",
                    file.to
                ))
                .hint("end `to` with a `/` to put the file inside the directory"));
            }
            self.add_file(installer, lock, file).await.doing(format_args!("make {}", file.to))?;
        }
        for checkout in &lock.image.checkouts {
            let (input, location) = (
                lock.fetch_checkout(self.store(), checkout)?,
                Location::Path(checkout.url.clone()),
            );
            let store = self.store().clone();
            let fill = move |tree: &mut Writer<&mut dyn Write>| {
                input.read_tree(&store, &location, |entry, content| tree.add(entry, content))
            };
            unpack(installer, &checkout.to, fill)
                .await
                .doing(format_args!("make {}", checkout.to))?;
        }
        for StageFiles { directory, tar } in outputs {
            let file = self.store().file(tar.sha256)?;
            let fill = move |tree: &mut Writer<&mut dyn Write>| {
                read_tar(BufReader::new(file), |entry, content| tree.add(entry, content))
            };
            unpack(installer, &directory, fill)
                .await
                .doing(format_args!("copy a stage's files to {directory}"))?;
        }
        self.install_wheels(installer, lock).await?;
        for command in &lock.image.commands {
            let line = ui::sanitize_line(&command.trim().replace('\n', "; "));
            let shown = console::truncate_str(&line, 60, "…");
            let _bar = ui::activity(format_args!("Running {shown}"));
            installer.run(command).await.doing(format_args!("finish `{shown}`"))?;
        }
        let changes = list_files(installer).await?.since(&before);
        if let Some(non_layer_state) = non_layer_state {
            NonLayerState::of(installer).await?.require_unchanged(&non_layer_state)?;
        }
        self.layer_of(installer, lock, changes, is_strict).await.doing("write the top layer")
    }

    async fn add_file(&self, installer: &Installer, lock: &Lock, file: &AddedFile) -> Result<()> {
        let (location, input) = source_of(lock, file)?;
        input.fetch(&self.fetcher.downloader, &location).await?;
        let (store, strip) = (self.store().clone(), file.strip);
        if is_tree(lock, file)? {
            let fill = move |tree: &mut Writer<&mut dyn Write>| {
                input.read_tree(&store, &location, |entry, content| {
                    entry.stripped(strip).map_or(Ok(()), |entry| tree.add(entry, content))
                })
            };
            return unpack(installer, &file.to, fill).await;
        }
        let (directory, name) = match file.to.ends_with('/') {
            true => (file.to.to_string(), location.file_name().into()),
            false => split(&file.to),
        };
        let mode = if file.executable.unwrap_or(input.executable) { 0o755 } else { 0o644 };
        let entry = Entry { mode, ..Entry::new(name, Kind::File { size: input.blob.size }) };
        let mut content = store.file(input.blob.sha256)?;
        unpack(installer, &directory, move |tree| tree.add(entry, &mut content)).await
    }
}

/// Returns the path and the target of each SDK's `link`.
fn links(image: &Image) -> Vec<(String, String)> {
    image.sdks().filter_map(|sdk| Some((sdk.keys.link.as_ref()?.to_string(), sdk.root()))).collect()
}

fn source_of(lock: &Lock, file: &AddedFile) -> Result<(Location, PinnedInput)> {
    lock.input(&file.location().map_err(Error::input)?)
}

fn is_tree(lock: &Lock, file: &AddedFile) -> Result<bool> {
    Ok(file.unpack || source_of(lock, file)?.1.directory)
}
