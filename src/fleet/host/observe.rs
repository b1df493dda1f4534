//! Finds a lab's workers and volumes on a host.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;

use super::connection::HostConnection;
use crate::config::WorkerName;
use crate::engine::{self, ContainerInfo, ContainerState, Label};
use crate::error::Result;
use crate::fleet::agent::{LINES_BETWEEN_REPORTS, SHARED_VOLUME};
use crate::fleet::plan::{ObservedHost, ObservedWorker};

impl HostConnection<'_> {
    pub async fn observe(&self) -> Result<ObservedHost> {
        let workers = async {
            let observe = async |(name, container)| {
                self.observe_worker(container).await.map(|worker| (name, worker))
            };
            try_join_all(self.containers().await?.into_iter().map(observe)).await
        };
        let (journal, workers) = tokio::try_join!(self.journal(), workers)?;
        Ok(ObservedHost { journal, workers: workers.into_iter().collect() })
    }

    /// Returns the workers' containers, whether or not they are running.
    pub async fn containers(&self) -> Result<BTreeMap<WorkerName, ContainerInfo>> {
        let labels = engine::labels("worker", &[(Label::Lab, &self.lab.name)]);
        let named = |container: ContainerInfo| {
            Some((container.label(Label::Worker)?.parse().ok()?, container))
        };
        Ok(self.engine.find_labelled(&labels).await?.into_iter().filter_map(named).collect())
    }

    /// Returns the names of the workers' work and ccache volumes, and of the volume that they share.
    pub async fn volumes(&self) -> Result<Vec<String>> {
        let mut volumes = self.engine.volumes().await?;
        volumes.retain(|volume| {
            Label::Lab.value_in(&volume.labels) == Some(&self.lab.name)
                && matches!(
                    Label::Kind.value_in(&volume.labels),
                    Some("work" | "ccache" | SHARED_VOLUME)
                )
        });
        let mut names = Vec::from_iter(volumes.into_iter().map(|volume| volume.name));
        names.sort();
        Ok(names)
    }

    async fn observe_worker(&self, container: ContainerInfo) -> Result<ObservedWorker> {
        let log =
            self.engine.container(container.id.clone()).log(Some(2 * LINES_BETWEEN_REPORTS), false);
        let error = match log.try_collect().await {
            Ok(log) => return Ok(ObservedWorker::new(container, log)),
            Err(error) => error,
        };
        match self.engine.find(&container.id).await? {
            Some(now) if now.state == ContainerState::Running => Err(error),
            // Another botyard is removing the container.
            _ => Ok(ObservedWorker::new(container, Vec::new())),
        }
    }
}
