//! The observed state of a host, and the rules that derive each worker's state from it.

use std::collections::BTreeMap;

use super::devices::DeviceAssignment;
use crate::config::WorkerName;
use crate::engine::{ContainerInfo, ContainerState, LogLine};
use crate::fleet::agent::{AgentReport, FailureReason, Phase, Quarantine, is_report};
use crate::fleet::state::Journal;

pub struct ObservedHost {
    pub journal: Journal,
    pub workers: ObservedWorkers,
}

pub type ObservedWorkers = BTreeMap<WorkerName, ObservedWorker>;

/// A worker that has a container.
#[derive(Clone, Debug, Default)]
pub struct ObservedWorker {
    pub container: ContainerInfo,
    /// The agent's newest report since the container last started.
    pub report: AgentReport,
    /// The last line of the log that is not a report.
    pub last_output: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WorkerState {
    Starting,
    Attached,
    Building,
    Draining,
    Drained,
    Failed(FailureReason, String),
    Quarantined(Quarantine),
    /// The worker is stopped until the next `up`.
    Down,
    /// No device is left for the worker's name.
    Spare,
    /// The worker's host does not answer.
    Unknown,
}

impl ObservedWorker {
    pub fn new(container: ContainerInfo, mut log: Vec<LogLine>) -> Self {
        log.retain(|line| line.time >= container.started);
        let report = log.iter().rev().find_map(AgentReport::parse).unwrap_or_default();
        let last_output = log.into_iter().rfind(|line| !is_report(line)).map(|line| line.text);
        Self { container, report, last_output: last_output.unwrap_or_default() }
    }

    pub fn is_running(&self) -> bool {
        self.container.state == ContainerState::Running
    }

    /// Describes the failure of a container that did not stop cleanly.
    fn crash(&self) -> Option<String> {
        self.container.error.clone().or_else(|| match self.container.state {
            ContainerState::Created | ContainerState::Running | ContainerState::Exited(0) => None,
            ContainerState::Restarting(status) | ContainerState::Exited(status) => Some(format!(
                "the container ended with status {status}, after: {}",
                self.last_output
            )),
        })
    }
}

impl ObservedHost {
    /// `device` is None if the lab's files do not list the worker, or were not read.
    pub fn state_of(&self, name: &WorkerName, device: Option<&DeviceAssignment>) -> WorkerState {
        let is_drained = self.journal.drained.contains(name) || self.journal.is_testing(name);
        match (self.workers.get(name), device) {
            (Some(worker), _) if worker.is_running() => match worker.report.phase.clone() {
                _ if is_drained || self.journal.leaving.contains(&worker.container.id) => {
                    WorkerState::Draining
                }
                Phase::Starting => WorkerState::Starting,
                Phase::Attached => WorkerState::Attached,
                Phase::Building { .. } => WorkerState::Building,
                Phase::Failed { reason, detail } => WorkerState::Failed(reason, detail),
                Phase::Quarantined(quarantine) => WorkerState::Quarantined(quarantine),
            },
            _ if is_drained => WorkerState::Drained,
            (_, Some(DeviceAssignment::Unusable { reason, .. })) => {
                WorkerState::Failed(FailureReason::Device, reason.clone())
            }
            (_, Some(DeviceAssignment::Spare)) => WorkerState::Spare,
            (worker, _) => match worker.and_then(ObservedWorker::crash) {
                Some(crash) => WorkerState::Failed(FailureReason::Container, crash),
                None => WorkerState::Down,
            },
        }
    }

    pub fn is_running(&self, name: &WorkerName) -> bool {
        self.workers.get(name).is_some_and(ObservedWorker::is_running)
    }
}

impl WorkerState {
    pub const WORDS: [&str; 10] = [
        "starting",
        "attached",
        "building",
        "draining",
        "drained",
        "failed",
        "quarantined",
        "down",
        "spare",
        "unknown",
    ];

    pub fn word(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Attached => "attached",
            Self::Building => "building",
            Self::Draining => "draining",
            Self::Drained => "drained",
            Self::Failed(..) => "failed",
            Self::Quarantined(_) => "quarantined",
            Self::Down => "down",
            Self::Spare => "spare",
            Self::Unknown => "unknown",
        }
    }
}
