//! Claims. The engine lets one container have a name, so creating a worker's container claims its
//! device and its volumes, for as long as the container exists.

use std::path::Path;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Worker;
use crate::engine::Label;
use crate::engine::{Container, ContainerInfo, ContainerSpec, ContainerState, Engine};
use crate::error::{Error, Result};

/// A run's worker with no device moves on to the first slot that is free.
pub async fn claim(
    engine: &Engine,
    worker: &mut Worker,
    specify: impl Fn(&Worker) -> Result<ContainerSpec>,
) -> Result<Container> {
    loop {
        match try_claim(engine, specify(worker)?).await? {
            Ok(container) => return Ok(container),
            Err(_) if worker.gpu.is_none() && worker.registration.is_none() => worker.slot += 1,
            Err(holder) => return Err(busy(worker, &holder)),
        }
    }
}

/// The first of the workers whose device is free.
pub async fn claim_any(
    engine: &Engine,
    workers: &[Worker],
    specify: impl Fn(&Worker) -> Result<ContainerSpec>,
) -> Result<Container> {
    let (last, others) = workers.split_last().expect("a plan has a worker");
    for worker in others {
        if let Ok(container) = try_claim(engine, specify(worker)?).await? {
            return Ok(container);
        }
    }
    claim(engine, &mut last.clone(), specify).await
}

/// The container, or the one that is in its way.
pub async fn try_claim(
    engine: &Engine,
    mut spec: ContainerSpec,
) -> Result<Result<Container, ContainerInfo>> {
    let (owner, connection) = (owner(), engine.link.connection());
    let details = [
        (Label::Owner, owner),
        (Label::Boot, boot()),
        (Label::Connection, connection.number.to_string()),
    ];
    spec.labels.extend(details.iter().map(|(key, value)| (key.key(), value.clone())));
    // This process could not let go of it when its connection dropped.
    let is_left_over = |holder: &ContainerInfo| {
        let [owner, boot, connection] =
            details.each_ref().map(|(key, it)| holder.label(*key) == Some(it));
        owner && boot && !connection && is_passing(holder)
    };
    let name = spec.name.clone().unwrap_or_default();
    // The engine holds a name for a moment before a container can be inspected, and after.
    for _ in 0..50 {
        if let Some(container) = engine.try_create(&spec).await? {
            return Ok(Ok(container));
        }
        match engine.find(&name).await? {
            Some(holder) if gives_way(&holder) || is_left_over(&holder) => {
                engine.container(holder.id).remove().await?
            }
            Some(holder) => return Ok(Err(holder)),
            None => {}
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    Ok(Err(ContainerInfo { name, ..ContainerInfo::default() }))
}

pub fn gives_way(holder: &ContainerInfo) -> bool {
    match holder.label(Label::Kind) {
        Some("worker") => matches!(holder.state, ContainerState::Exited(_)),
        _ => is_passing(holder) && has_lost_its_owner(holder),
    }
}

/// Whether this process created the container.
pub fn is_of_this_process(container: &ContainerInfo) -> bool {
    container.label(Label::Owner) == Some(&owner()) && container.label(Label::Boot) == Some(&boot())
}

fn owner() -> String {
    format!("{}@{}", std::process::id(), place())
}

/// It is of use only to the command that made it.
fn is_passing(holder: &ContainerInfo) -> bool {
    matches!(holder.label(Label::Kind), Some("run" | "lock")) && !is_uncollected(holder)
}

/// Such a run has a note under its container's id, in the folder that its label names. If that is another
/// user's, and closed, it may have one.
fn is_uncollected(holder: &ContainerInfo) -> bool {
    let note = holder.label(Label::Notes).map(|folder| Path::new(folder).join(&holder.id));
    note.is_some_and(|note| note.try_exists().unwrap_or(true))
}

fn busy(worker: &Worker, holder: &ContainerInfo) -> Error {
    let what = match worker.gpu {
        Some(_) => format!("the GPU {}", worker.title()),
        None => "its container's name".to_owned(),
    };
    let container = format!("the container {}", holder.name);
    let in_use = |by: String| Error::environment(format!("{what} is in use by {by}"));
    match (holder.label(Label::Worker).zip(holder.label(Label::Lab)), holder.label(Label::Profile))
    {
        (Some((name, lab)), _) => in_use(format!("the worker {name} of the lab `{lab}`")).hint(
            match worker.registration {
                Some(_) => {
                    format!("if that is this lab, moved, put `name = \"{lab}\"` in lab.toml")
                }
                None => format!("`botyard drain {name}`, in that lab's directory, frees it"),
            },
        ),
        (None, Some(profile)) => in_use(format!("a run of `{profile}`, in {container}")).hint(
            match worker.registration {
                _ if is_uncollected(holder) && has_lost_its_owner(holder) => {
                    "`botyard collect` waits for it, and fetches its results"
                }
                Some(_) => "wait for it to end",
                None => "wait for it to end, or choose other devices with --gpu",
            },
        ),
        (None, None) => in_use(container),
    }
}

/// Where a process number means something: this machine's name, and its namespace of processes.
fn place() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}/{}", System::host_name().unwrap_or_default(), namespace.display())
}

/// Process numbers begin again at each boot.
fn boot() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// Whether the process that made a container is known to be gone. Of one elsewhere, nothing is known.
fn has_lost_its_owner(container: &ContainerInfo) -> bool {
    let owner = container.label(Label::Owner).and_then(|owner| owner.split_once('@'));
    let here = owner.filter(|(_, there)| *there == place());
    let Some(pid) = here.and_then(|(pid, _)| pid.parse::<Pid>().ok()) else { return false };
    if container.label(Label::Boot).is_some_and(|then| then != boot()) {
        return true;
    }
    let Ok(mut system) = System::new() else { return false };
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        true,
        ProcessRefreshKind::nothing(),
    );
    system.process(pid).is_none_or(|process| process.status() == ProcessStatus::Zombie)
}
