//! Looks up existing containers and their state.

use bollard::models::{self, ContainerStateStatusEnum as Status};
use futures_util::future::try_join_all;
use jiff::Timestamp;

use super::error::{if_found, retry_while_stopped};
use super::inventory::short_name;
use super::{Engine, Label, Labels};
use crate::error::Result;

#[derive(Clone, Debug, Default)]
pub struct ContainerInfo {
    pub id: String,
    pub name: String,
    pub image: String,
    pub labels: Labels,
    pub state: ContainerState,
    /// The time of the most recent start.
    pub started: Timestamp,
    pub ended: Timestamp,
    /// The engine's error message, if the container could not be started.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ContainerState {
    #[default]
    Created,
    Running,
    /// The container failed with this exit status, and the engine is about to restart it.
    Restarting(i64),
    Exited(i64),
}

impl ContainerInfo {
    pub fn label(&self, label: Label) -> Option<&str> {
        label.value_in(&self.labels)
    }
}

impl Engine {
    /// Looks up a container by name or id.
    pub async fn find(&self, name: &str) -> Result<Option<ContainerInfo>> {
        let found =
            if_found(retry_while_stopped(|| self.docker.inspect_container(name, None)).await)?;
        Ok(found.map(|found| {
            let (config, state) =
                (found.config.unwrap_or_default(), found.state.unwrap_or_default());
            ContainerInfo {
                id: found.id.unwrap_or_default(),
                name: found.name.unwrap_or_default().trim_start_matches('/').to_owned(),
                image: short_name(&config.image.unwrap_or_default()),
                labels: config.labels.into_iter().flatten().collect(),
                state: state_of(&state),
                started: state.started_at.and_then(|it| it.parse().ok()).unwrap_or_default(),
                ended: state.finished_at.and_then(|it| it.parse().ok()).unwrap_or_default(),
                error: state.error.filter(|error| !error.is_empty()),
            }
        }))
    }

    /// Returns the containers that have all of these labels.
    pub async fn find_labelled(&self, labels: &Labels) -> Result<Vec<ContainerInfo>> {
        let wanted = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let listed = self.containers(Some([("label".to_owned(), wanted)].into())).await?;
        let found = listed.iter().flat_map(|it| &it.id).map(|id| self.find(id));
        Ok(try_join_all(found).await?.into_iter().flatten().collect())
    }
}

fn state_of(state: &models::ContainerState) -> ContainerState {
    let status = state.exit_code.unwrap_or_default();
    match state.status {
        Some(Status::CREATED) => ContainerState::Created,
        Some(Status::RUNNING | Status::PAUSED) => ContainerState::Running,
        Some(Status::RESTARTING) => ContainerState::Restarting(status),
        _ => ContainerState::Exited(status),
    }
}
