//! Lists botyard's images, and the engine's containers and networks.

use std::collections::HashMap;

use bollard::query_parameters as query;

use super::error::retry_while_stopped;
use super::timeout::timed;
use super::{Engine, Label, Labels};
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

pub(super) fn botyard_label_filter() -> Filters {
    Some([("label".to_owned(), vec![Label::Kind.key()])].into())
}
