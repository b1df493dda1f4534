//! The images and volumes that carry botyard's label, and the engine's networks.

use std::collections::HashMap;

use bollard::query_parameters as query;
use serde_json::Value;

use super::error::{if_found, retry_while_stopped};
use super::timeout::{self, timed};
use super::{ContainerSpec, Engine, Label, Labels, Mount};
use crate::error::{Doing, Error, Result};
use crate::ui;

/// The tag that engines before API 1.43 report for an untagged image.
const NO_TAG: &str = "<none>:<none>";

type Filters = Option<HashMap<String, Vec<String>>>;

pub struct StoredObject {
    /// An image's tag, or a volume's name.
    pub name: String,
    pub labels: Labels,
    /// Whether any container, running or stopped, uses the image or volume.
    pub is_in_use: bool,
    /// An image's size, including the layers that it shares. `Engine::volume_sizes` measures volumes.
    pub bytes: Option<u64>,
}

impl Engine {
    /// Lists botyard's images, one entry for each tag. Untagged images are omitted.
    pub async fn images(&self) -> Result<Vec<StoredObject>> {
        let options =
            query::ListImagesOptions { filters: botyard_label_filter(), ..Default::default() };
        let images =
            timed(self.docker.list_images(Some(options))).await.doing("list the images")?;
        let containers = self.containers(None).await?;
        let mut items = Vec::new();
        for image in images {
            let is_in_use = containers.iter().any(|it| it.image_id.as_ref() == Some(&image.id));
            let (labels, bytes) = (Labels::from_iter(image.labels), image.size.try_into().ok());
            let item = |name| StoredObject { name, labels: labels.clone(), is_in_use, bytes };
            items.extend(
                image
                    .repo_tags
                    .into_iter()
                    .filter(|tag| tag != NO_TAG)
                    .map(|tag| item(short_name(&tag))),
            );
        }
        Ok(items)
    }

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

    /// Has the engine measure its volumes, which can take minutes. bollard knows only the answer of API
    /// 1.52, so this request goes straight to the engine's socket. An engine on TCP gives no sizes.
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
    pub async fn has_own_volume(&self, name: &str) -> Result<bool> {
        match if_found(timed(self.docker.inspect_volume(name)).await).doing("inspect a volume")? {
            Some(volume) if !volume.labels.contains_key(&Label::Kind.key()) => {
                Err(Error::environment(format!("the volume {name} is not botyard's"))
                    .hint("botyard needs that name; remove the volume if nothing uses it"))
            }
            found => Ok(found.is_some()),
        }
    }

    /// Creates the container's volumes in advance. Podman would create them implicitly, but without
    /// their labels.
    pub(super) async fn create_volumes(&self, spec: &ContainerSpec) -> Result<()> {
        for mount in &spec.mounts {
            if let Mount::Volume { name, labels, .. } = mount {
                let (name, labels) =
                    (Some(name.clone()), Some(labels.clone().into_iter().collect()));
                let volume =
                    bollard::models::VolumeCreateRequest { name, labels, ..Default::default() };
                timed(self.docker.create_volume(volume)).await.doing("create a volume")?;
            }
        }
        Ok(())
    }

    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let removal = self.docker.remove_volume(name, None::<query::RemoveVolumeOptions>);
        let removed =
            timeout::for_long_operation("the engine to remove a volume").until(removal).await?;
        if_found(removed).map(drop).doing(format_args!("remove the volume {name}"))
    }

    /// Fails if the network does not exist. The engine would report that only when a container starts.
    pub async fn require_network(&self, name: &str) -> Result<()> {
        let networks = timed(self.docker.list_networks(None)).await.doing("list the networks")?;
        let known: Vec<String> = networks.into_iter().flat_map(|network| network.name).collect();
        // Podman supports `host` and `none`, but does not list them.
        if ["host", "none"].contains(&name) || known.iter().any(|it| it == name) {
            return Ok(());
        }
        Err(Error::input(format!("the engine has no network called `{name}`"))
            .hint(ui::choices(name, &known)))
    }

    pub(super) async fn containers(
        &self,
        filters: Filters,
    ) -> Result<Vec<bollard::models::ContainerSummary>> {
        let options = query::ListContainersOptions { all: true, filters, ..Default::default() };
        retry_while_stopped(|| self.docker.list_containers(Some(options.clone())))
            .await
            .doing("list the containers")
    }
}

/// Strips the default registry prefixes that Podman adds to image names.
pub(super) fn short_name(image: &str) -> String {
    image
        .trim_start_matches("docker.io/")
        .trim_start_matches("library/")
        .trim_start_matches("localhost/")
        .to_owned()
}

fn botyard_label_filter() -> Filters {
    Some([("label".to_owned(), vec![Label::Kind.key()])].into())
}
