//! The connection to one host, on behalf of one lab.

use crate::config::{Address, Lab, Loaded};
use crate::engine::{self, ContainerSpec, Engine, Label};
use crate::error::{Error, Result};
use crate::fleet::state::JournalBackups;
use crate::image;

#[derive(Clone, Copy)]
pub struct HostConnection<'a> {
    pub address: &'a Address,
    pub engine: &'a Engine,
    /// The engines of all of the lab's hosts. Any of them may build an image for this host.
    pub peers: &'a [Engine],
    /// The lab, with only this host's groups.
    pub lab: &'a Loaded<Lab>,
    /// True if `lab.toml` no longer lists this host, or if `lab` has a name that the lab no longer uses.
    pub is_former: bool,
    /// If the lab was renamed, this field is a copy of the lab with the name that was used on this host
    /// before the rename.
    pub(super) renamed_from: Option<&'a Loaded<Lab>>,
    pub(super) backups: &'a JournalBackups,
}

impl<'a> AsRef<HostConnection<'a>> for HostConnection<'a> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl HostConnection<'_> {
    /// Specifies a container that never starts. Such a container serves as a mutex, or gives access
    /// to a volume. Both uses need nothing on the host but the engine's API.
    pub(super) async fn placeholder(&self, kind: &str, name: String) -> Result<ContainerSpec> {
        Ok(ContainerSpec {
            name: Some(name),
            image: image::empty(self.engine).await?,
            command: vec!["never-started".to_owned()],
            labels: engine::labels(kind, &[(Label::Lab, &self.lab.name)]),
            network: Some("none".to_owned()),
            ..Default::default()
        })
    }
}

pub(super) fn foreign_container(name: &str) -> Error {
    Error::environment(format!("the container {name} is not botyard's"))
        .hint("rename the container, or give the lab another `name`")
}
