//! The protocol between botyard and an agent. The agent prints reports in its container's log, because
//! the engine reads a log far faster than it runs a command in a container. botyard sends the agent a
//! request by writing a file in the container.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::{Container, LogLine};
use crate::error::Result;
use crate::host::ErrorCounts;
use crate::image::EXCHANGE;
use crate::pipeline::CacheUse;

pub(super) const REPORT_PREFIX: &str = "@@@BOTYARD ";
/// The agent repeats its report after this many other lines, so the end of the log always has a report.
pub const LINES_BETWEEN_REPORTS: usize = 20;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct AgentReport {
    #[serde(flatten)]
    pub phase: Phase,
    pub free_disk: Option<u64>,
    pub ccache: Option<CacheUse>,
    #[serde(default)]
    pub errors: ErrorCounts,
    /// How often the worker has been quarantined since its container was created.
    pub quarantines: Option<u64>,
    /// The worker's latest builds, newest first.
    #[serde(default)]
    pub builds: Vec<RecentBuild>,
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
        reason: FailureReason,
        detail: String,
    },
    Quarantined(Quarantine),
}

/// Why a worker has taken itself off the master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quarantine {
    pub reason: QuarantineReason,
    pub detail: String,
    /// The worker has failed too often, and does not return until its container is replaced.
    pub stays_out: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QuarantineReason {
    Device,
    Disk,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecentBuild {
    pub builder: String,
    /// None if no step named a revision.
    pub revision: Option<String>,
    pub started: Timestamp,
    pub seconds: u64,
    pub result: BuildResult,
}

/// A build's result as the worker saw it. The master never tells a worker its own verdict.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildResult {
    Running,
    /// No step failed.
    Passed,
    /// A step failed on a healthy machine.
    Failed,
    /// The machine was at fault, so the worker left and the master runs the build again.
    Retried,
    /// A GPU failed during this build, and a different GPU failed during an earlier attempt at the same
    /// revision. The revision is the likely cause, so the build fails and is not retried.
    Blamed,
    /// The machine was at fault in every attempt, so the build ended with an exception.
    Abandoned,
    /// The worker left the master, or lost its connection, while no step had failed.
    Lost,
}

/// Why a worker is not attached to its master.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureReason {
    Password,
    NameInUse,
    Unreachable,
    Probe,
    /// The worker's GPU is missing or unusable.
    Device,
    /// The container does not start, or does not keep running.
    Container,
}

impl AgentReport {
    pub fn parse(line: &LogLine) -> Option<Self> {
        serde_json::from_str(line.text.strip_prefix(REPORT_PREFIX)?).ok()
    }
}

pub fn is_report(line: &LogLine) -> bool {
    line.text.starts_with(REPORT_PREFIX)
}

/// Asks the agent to leave the master once the running build has ended. The request is a file, because a
/// signal would not outlive a restart of the container.
pub async fn ask_to_leave(container: &Container) -> Result<()> {
    let Err(error) = container.put(EXCHANGE, "agent/drain", 0o644, "").await else { return Ok(()) };
    // Docker refuses every upload once the source of one of the container's mounts has vanished.
    let command = ["/bin/sh", "-c", ": >/botyard/agent/drain"].map(String::from);
    container.exec_as_root(&command).await.or(Err(error))
}
