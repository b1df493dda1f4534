//! Inspects, loads, saves and removes the engine's images.

use std::io::Write;

use bollard::query_parameters as query;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};

use super::error::if_found;
use super::timeout::{self, timed};
use super::{Engine, Labels, pipe};
use crate::error::{Doing, Error, Result};
use crate::store::Digest;

const API_OF_DOCKER_25: usize = 44;

/// The properties that identify an image on any engine. The image's `Id` differs between engines.
pub struct LoadedImage {
    pub labels: Labels,
    pub diff_ids: Vec<Digest>,
    is_pulled: bool,
}

impl Engine {
    pub async fn image(&self, name: &str) -> Result<Option<LoadedImage>> {
        let found =
            if_found(timed(self.docker.inspect_image(name)).await).doing("inspect an image")?;
        Ok(found.map(|image| {
            let layers = image.root_fs.and_then(|root| root.layers).unwrap_or_default();
            LoadedImage {
                labels: image.config.and_then(|it| it.labels).into_iter().flatten().collect(),
                diff_ids: layers.iter().flat_map(|layer| layer.parse()).collect(),
                is_pulled: image.repo_digests.iter().flatten().any(|it| !it.starts_with("botyard")),
            }
        }))
    }

    /// Returns how many of these layers, counted from the bottom, the engine already has, so that an
    /// archive can omit them. Docker's containerd image store accepts an archive with omitted layers
    /// only from Docker 25 on. The containerd store identifies a layer by its stored bytes, and stores
    /// the layers of pulled images compressed. With that store, the layers of pulled images therefore
    /// do not count.
    pub async fn known_layers(&self, diff_ids: &[Digest]) -> Result<usize> {
        if self.has_containerd_store
            && self.docker.client_version().minor_version < API_OF_DOCKER_25
        {
            return Ok(0);
        }
        let images = self.images().await?;
        let images = try_join_all(images.iter().map(|image| self.image(&image.name))).await?;
        let shared = |image: LoadedImage| {
            image
                .diff_ids
                .iter()
                .zip(diff_ids)
                .take_while(|(stored, wanted)| stored == wanted)
                .count()
        };
        let usable =
            images.into_iter().flatten().filter(|it| !(self.has_containerd_store && it.is_pulled));
        let known = usable.map(shared).max().unwrap_or(0);
        tracing::debug!("the engine already has {known} of {} layers", diff_ids.len());
        Ok(known)
    }

    /// Imports a single-layer image. The caller writes the layer's tar archive to the returned writer
    /// while polling the returned future. Unlike `load`, an import needs no size or hash in advance.
    /// The import only speeds up a later `load`, so errors are ignored: `load` will report the same
    /// problem. With Docker's containerd image store, nothing is imported.
    pub fn preload_layer(
        &self,
        tag: &str,
        labels: Labels,
    ) -> (impl Write + Send + use<>, impl Future<Output = ()>) {
        let label = |(key, value)| format!("LABEL {key}={value}");
        let options = query::CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(tag.to_owned()),
            changes: labels.iter().map(label).collect(),
            ..Default::default()
        };
        let (writer, body) = pipe::channel();
        let import = async {
            if !self.has_containerd_store {
                let wait = timeout::for_long_operation("the engine to import a layer");
                let body = Some(bollard::body_stream(wait.track_progress(body)));
                wait.until(self.docker.create_image(Some(options), body, None).count()).await.ok();
            }
        };
        (writer, import)
    }

    /// Writes the image to `output` as an archive.
    pub async fn save(&self, name: &str, output: &mut impl Write) -> Result<()> {
        let mut archive = self.docker.export_image(name).boxed();
        let wait = timeout::for_long_operation("the engine to save an image");
        while let Some(bytes) =
            wait.until(archive.try_next()).await?.doing(format_args!("read {name}"))?
        {
            output.write_all(&bytes)?;
        }
        Ok(())
    }

    /// Removes a tag. Removing an image's last tag removes the image.
    pub async fn remove_image(&self, name: &str) -> Result<()> {
        let removed =
            timed(self.docker.remove_image(name, None::<query::RemoveImageOptions>, None)).await;
        if_found(removed).map(drop).doing(format_args!("remove the image {name}"))
    }

    /// Loads the image archive that `write` produces.
    pub async fn load(
        &self,
        write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let options = query::ImportImageOptions { quiet: true, ..Default::default() };
        let send = async |body: pipe::Body| {
            let wait = timeout::for_long_operation("the engine to load an image");
            let body = wait.track_progress(body).map(Ok::<_, std::io::Error>);
            let mut progress = self.docker.import_image_stream(options, body, None).boxed();
            while let Some(line) = wait.until(progress.try_next()).await?? {
                // The containerd store reports an unpacking failure as a progress message.
                if let Some(text) = line.stream.filter(|text| text.contains("Error unpacking")) {
                    return Err(Error::environment(text.trim()));
                }
            }
            Ok(())
        };
        pipe::sending(write, send).await.doing("load the image")
    }
}
