//! Creates, lists and removes botyard's volumes.
//!
//! A volume on another disk is a directory on that disk, named after the volume. The engine mounts such
//! a directory, but neither creates nor deletes it, so botyard does both in a short-lived container.

use std::collections::HashMap;
use std::path::Path;

use bollard::query_parameters as query;
use futures_util::TryStreamExt;
use serde_json::Value;

use super::error::if_found;
use super::inventory::botyard_label_filter;
use super::timeout::{self, timed};
use super::{ContainerSpec, Engine, Input, Label, Labels, Mount, Output, StoredObject, labels};
use crate::error::{Doing, Error, Result};
use crate::ui;

/// The path at which the short-lived container sees the host's directory.
const MOUNT: &str = "/mnt";

impl Engine {
    pub async fn volumes(&self) -> Result<Vec<StoredObject>> {
        let options = query::ListVolumesOptions { filters: botyard_label_filter() };
        let volumes =
            timed(self.docker.list_volumes(Some(options))).await.doing("list the volumes")?;
        let mounts = self.containers(None).await?.into_iter().flat_map(|it| it.mounts).flatten();
        let mounted: Vec<String> = mounts.flat_map(|mount| mount.name).collect();
        let item = |volume: bollard::models::Volume| StoredObject {
            is_in_use: mounted.contains(&volume.name),
            name: volume.name,
            bytes: None,
            labels: Labels::from_iter(volume.labels),
        };
        Ok(volumes.volumes.into_iter().flatten().map(item).collect())
    }

    /// Asks the engine for each volume's size, which can take minutes to measure. bollard can parse
    /// only the response format of API 1.52, so this function sends the request directly to the
    /// engine's Unix socket. For an engine on TCP, the result is empty.
    pub async fn volume_sizes(&self) -> Result<HashMap<String, u64>> {
        let address = self.link.engine_address()?;
        let Some(socket) = address.strip_prefix("unix://") else { return Ok(HashMap::new()) };
        let request = async {
            let client =
                reqwest::Client::builder().unix_socket(socket).tls_certs_only([]).build()?;
            let answer = client.get("http://engine/system/df?type=volume&verbose=1").send().await?;
            answer.error_for_status()?.bytes().await
        };
        let answer =
            timeout::for_long_operation("the engine to measure its volumes").until(request).await?;
        let usage: Value = serde_json::from_slice(&answer.map_err(Error::environment)?)
            .map_err(Error::environment)?;
        let volumes = [&usage["Volumes"], &usage["VolumeUsage"]["Items"]];
        let size =
            |it: &Value| Some((it["Name"].as_str()?.to_owned(), it["UsageData"]["Size"].as_u64()?));
        Ok(volumes.into_iter().filter_map(Value::as_array).flatten().filter_map(size).collect())
    }

    /// Returns whether the volume exists. Fails if the volume was not created by botyard, because a
    /// container that asks for this name would mount someone else's data.
    pub async fn has_botyard_volume(&self, name: &str) -> Result<bool> {
        match if_found(timed(self.docker.inspect_volume(name)).await).doing("inspect a volume")? {
            Some(volume) if !volume.labels.contains_key(&Label::Kind.key()) => {
                Err(Error::environment(format!("the volume {name} is not botyard's"))
                    .hint("botyard needs that name; remove the volume if nothing uses it"))
            }
            found => Ok(found.is_some()),
        }
    }

    /// Creates the volumes that the engine would not create correctly on first use. These are the
    /// volumes on another disk, and on Podman all volumes, because Podman would omit their labels.
    pub(super) async fn create_volumes(&self, spec: &ContainerSpec) -> Result<()> {
        for mount in &spec.mounts {
            let Mount::Volume { name, labels, parent, .. } = mount else { continue };
            let mut labels = HashMap::from_iter(labels.clone());
            let mut options = HashMap::new();
            if let Some(parent) = parent {
                self.run_in_directory(
                    &spec.image,
                    &["mkdir", "-p", &format!("{MOUNT}/{name}")],
                    parent,
                )
                .await?;
                labels.insert(Label::Parent.key(), parent.display().to_string());
                let device = parent.join(name).display().to_string();
                let pairs = [("type", "none"), ("o", "bind"), ("device", &device)];
                options.extend(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
            } else if !self.is_podman {
                continue;
            }
            let volume = bollard::models::VolumeCreateRequest {
                name: Some(name.clone()),
                labels: Some(labels),
                driver_opts: Some(options),
                ..Default::default()
            };
            timed(self.docker.create_volume(volume)).await.doing("create a volume")?;
        }
        Ok(())
    }

    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let remove = async {
            let Some(volume) = if_found(timed(self.docker.inspect_volume(name)).await)? else {
                return Ok(());
            };
            // Delete the files before the volume. If that deletion fails, the volume still exists, and
            // the user can retry its removal.
            if let Some(parent) = volume.labels.get(&Label::Parent.key()) {
                if self.volumes().await?.iter().any(|it| it.name == name && it.is_in_use) {
                    return Err(Error::environment("a container is using the volume"));
                }
                self.delete_directory(&Path::new(parent).join(name)).await?;
            }
            let removal = self.docker.remove_volume(name, None::<query::RemoveVolumeOptions>);
            if_found(
                timeout::for_long_operation("the engine to remove a volume").until(removal).await?,
            )
            .map(drop)
        };
        remove.await.doing(format_args!("remove the volume {name}"))
    }

    /// Deletes the files of a volume that containers may be writing to. The directories stay.
    pub async fn empty_volume(&self, name: &str, image: &str) -> Result<()> {
        let (path, labels) = (MOUNT.to_owned(), Labels::new());
        let mount =
            Mount::Volume { name: name.to_owned(), path, labels, read_only: false, parent: None };
        let command = ["find", MOUNT, "!", "-type", "d", "-exec", "rm", "-f", "{}", "+"];
        self.run_as_root(image, &command, mount)
            .await
            .doing(format_args!("empty the volume {name}"))
    }

    /// Deletes a directory on the host from inside a container, trying each of botyard's images until
    /// one works. An image may come from someone else's record, so the container mounts only the
    /// directory that is to be deleted.
    async fn delete_directory(&self, directory: &Path) -> Result<()> {
        let path = directory.to_string_lossy();
        if self.link.lacks(&path).await? {
            return Ok(());
        }
        let mut outcome =
            Err(Error::environment("the engine has no image in which to delete files"));
        for image in self
            .images()
            .await?
            .iter()
            .filter(|it| Label::Kind.value_in(&it.labels) == Some("image"))
        {
            outcome = self
                .run_in_directory(
                    &image.name,
                    &["find", MOUNT, "-xdev", "-mindepth", "1", "-delete"],
                    directory,
                )
                .await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(|error| {
            error.hint(format!("delete {path} yourself, and run the command again"))
        })?;
        // The empty directory stays if this user may not remove it.
        self.link.sh(r#"rmdir -- "$1" 2>/dev/null; true"#, &[&path]).await.map(drop)
    }

    /// Runs `command` in a container that has the host's `directory` at `MOUNT`.
    async fn run_in_directory(
        &self,
        image: &str,
        command: &[&str],
        directory: &Path,
    ) -> Result<()> {
        let mount = Mount::Writable { on_host: directory.to_owned(), path: MOUNT.to_owned() };
        let outcome = self.run_as_root(image, command, mount).await;
        outcome.doing(format_args!("run {} on {}", command[0], directory.display()))
    }

    async fn run_as_root(&self, image: &str, command: &[&str], mount: Mount) -> Result<()> {
        let spec = ContainerSpec {
            image: image.to_owned(),
            command: command.iter().map(ToString::to_string).collect(),
            env: [("PATH".to_owned(), "/usr/bin:/bin".to_owned())].into(),
            labels: labels("helper", &[]),
            as_root: true,
            mounts: vec![mount],
            network: Some("none".to_owned()),
            ..Default::default()
        };
        let container = Box::pin(self.create(&spec)).await?;
        let run = async {
            let output = container.start(Input::None).await?.output.map_ok(Output::into_bytes);
            let output: Vec<_> = output.try_collect().await?;
            match container.wait().await? {
                0 => Ok(()),
                _ => Err(Error::environment(ui::quote_end(&output.concat(), 5))),
            }
        };
        let outcome = run.await;
        container.remove().await.and(outcome)
    }
}
