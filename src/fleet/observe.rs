//! The workers that a host has, and what each says of itself. An agent reports in its log, which the
//! engine can read far more cheaply than it can run a command.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::Fleet;
use crate::config::WorkerName;
use crate::engine::Label;
use crate::engine::{self, ContainerInfo, ContainerState, LogLine};
use crate::error::Result;
use crate::pipeline::CacheUse;

pub const REPORT_PREFIX: &str = "@@@BOTYARD ";
pub const LINES_BETWEEN_REPORTS: usize = 20;

pub type Sightings = BTreeMap<WorkerName, Seen>;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub container: ContainerInfo,
    /// The newest since it last started.
    pub report: Report,
    /// The last line that is no report.
    pub last_words: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub phase: Phase,
    pub free_disk: Option<u64>,
    pub ccache: Option<CacheUse>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Starting,
    Attached,
    Building {
        builder: String,
    },
    Failed {
        reason: Reason,
        detail: String,
    },
}

/// Why a worker is not on its master.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Password,
    NameInUse,
    Unreachable,
    Probe,
    /// Its GPU is missing, or no worker can use it.
    Device,
    /// It does not start, or does not keep running.
    Container,
}

pub fn is_report(line: &LogLine) -> bool {
    line.text.starts_with(REPORT_PREFIX)
}

impl Seen {
    pub fn is_running(&self) -> bool {
        self.container.state == ContainerState::Running
    }

    fn new(container: ContainerInfo, mut log: Vec<LogLine>) -> Self {
        log.retain(|line| line.time >= container.started);
        let report =
            |line: &LogLine| serde_json::from_str(line.text.strip_prefix(REPORT_PREFIX)?).ok();
        Self {
            container,
            report: log.iter().rev().find_map(report).unwrap_or_default(),
            last_words: log
                .into_iter()
                .rfind(|it| !is_report(it))
                .map(|it| it.text)
                .unwrap_or_default(),
        }
    }
}

impl Fleet<'_> {
    pub async fn containers(&self) -> Result<BTreeMap<WorkerName, ContainerInfo>> {
        let found = self
            .engine
            .find_labelled(&engine::labels("worker", &[(Label::Lab, &self.lab.name)]))
            .await?;
        Ok(found
            .into_iter()
            .filter_map(|it| Some((it.label(Label::Worker)?.parse().ok()?, it)))
            .collect())
    }

    pub(super) async fn observe(&self) -> Result<Sightings> {
        let look = async |(name, found): (WorkerName, ContainerInfo)| {
            let log =
                self.engine.container(found.id.clone()).log(Some(2 * LINES_BETWEEN_REPORTS), false);
            match log.try_collect().await {
                Ok(log) => Ok((name, Seen::new(found, log))),
                // Another botyard is removing it.
                Err(_)
                    if self
                        .engine
                        .find(&found.id)
                        .await?
                        .is_none_or(|it| it.state != ContainerState::Running) =>
                {
                    Ok((name, Seen::new(found, Vec::new())))
                }
                Err(error) => Err(error),
            }
        };
        let seen = try_join_all(self.containers().await?.into_iter().map(look)).await?;
        Ok(seen.into_iter().collect())
    }
}
