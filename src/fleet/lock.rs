//! One botyard at a time on each of a lab's hosts. A lock is the name of a container that never starts.

use std::time::{Duration, Instant};

use super::Fleet;
use crate::engine::Label;
use crate::engine::{self, ContainerInfo, ContainerSpec};
use crate::error::{Error, Result};
use crate::{image, ui, worker};

/// Nobody waits for a build while holding the lock.
const LONGEST_HOLD: Duration = Duration::from_secs(600);

impl Fleet<'_> {
    pub(super) async fn locked<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (spec, began) = (self.placeholder("lock").await?, Instant::now());
        let lock = loop {
            match worker::try_claim(self.engine, spec.clone()).await? {
                Ok(lock) => break lock,
                Err(holder) if holder.label(Label::Kind) != Some("lock") => {
                    return Err(foreign(&holder.name));
                }
                Err(holder) if began.elapsed() > LONGEST_HOLD => {
                    let owner = holder.label(Label::Owner).unwrap_or_default();
                    return Err(Error::environment(format!(
                        "another botyard holds the lab: {owner}"
                    ))
                    .hint(self.way_to_unlock(&holder)));
                }
                Err(_) if began.elapsed().as_secs() > 10 => ui::warn("waiting for another botyard"),
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        };
        let outcome = work.await;
        lock.remove().await.and(outcome)
    }

    pub(super) async fn placeholder(&self, kind: &str) -> Result<ContainerSpec> {
        Ok(ContainerSpec {
            name: Some(format!("botyard-{kind}-{}", self.lab.name)),
            image: image::empty(self.engine).await?,
            command: vec!["never-started".to_owned()],
            labels: engine::labels(kind, &[(Label::Lab, &self.lab.name)]),
            network: Some("none".to_owned()),
            ..Default::default()
        })
    }

    /// A lock gives way by itself only to a botyard on its owner's machine.
    pub(super) fn way_to_unlock(&self, holder: &ContainerInfo) -> String {
        format!(
            "if it has ended, run `docker rm {}`{}",
            holder.name,
            self.engine.link.whereabouts()
        )
    }
}

pub(super) fn foreign(container: &str) -> Error {
    Error::environment(format!("the container {container} is not botyard's"))
        .hint("rename it, or give the lab another `name`")
}
