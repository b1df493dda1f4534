//! Claims on devices. Container names are unique within an engine, so creating a worker's container
//! claims the worker's device and volumes for as long as the container exists.

use std::path::Path;

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Worker;
use crate::engine::Label;
use crate::engine::{Container, ContainerInfo, ContainerSpec, ContainerState, Engine};
use crate::error::{Error, Result};

/// Creates the worker's container, or fails if the container's name is taken. If the worker has no GPU
/// and is not a long-lived worker, this function tries the next slot number instead of failing.
pub async fn claim(
    engine: &Engine,
    worker: &mut Worker,
    make_spec: impl Fn(&Worker) -> Result<ContainerSpec>,
) -> Result<Container> {
    loop {
        match try_claim(engine, make_spec(worker)?).await? {
            Ok(container) => return Ok(container),
            Err(_) if worker.gpu.is_none() && worker.registration.is_none() => worker.slot += 1,
            Err(holder) => return Err(in_use_error(worker, &holder)),
        }
    }
}

/// Claims the first of the workers whose device is free.
pub async fn claim_any(
    engine: &Engine,
    workers: &[Worker],
    make_spec: impl Fn(&Worker) -> Result<ContainerSpec>,
) -> Result<Container> {
    let (last, others) = workers.split_last().expect("a plan has a worker");
    for worker in others {
        if let Ok(container) = try_claim(engine, make_spec(worker)?).await? {
            return Ok(container);
        }
    }
    claim(engine, &mut last.clone(), make_spec).await
}

/// Returns the new container. If another container already has the name, returns that container as the
/// inner `Err`.
pub async fn try_claim(
    engine: &Engine,
    mut spec: ContainerSpec,
) -> Result<Result<Container, ContainerInfo>> {
    let (owner, connection) = (owner(), engine.link.connection());
    let details = [
        (Label::Owner, owner),
        (Label::Boot, boot_id()),
        (Label::Connection, connection.number.to_string()),
    ];
    spec.labels.extend(details.iter().map(|(key, value)| (key.key(), value.clone())));
    // Matches a container that this process created on an earlier connection, and could not remove
    // because that connection dropped.
    let is_left_over = |holder: &ContainerInfo| {
        let [same_owner, same_boot, same_connection] =
            details.each_ref().map(|(key, it)| holder.label(*key) == Some(it));
        same_owner && same_boot && !same_connection && is_temporary(holder)
    };
    let name = spec.name.clone().unwrap_or_default();
    // The loop retries because, for a short time during creation and after removal, the name is taken
    // but no container can be inspected.
    for _ in 0..50 {
        if let Some(container) = engine.try_create(&spec).await? {
            return Ok(Ok(container));
        }
        match engine.find(&name).await? {
            Some(holder) if is_abandoned(&holder) || is_left_over(&holder) => {
                tracing::debug!(holder.id, "removing the stale container {name} to take its claim");
                engine.container(holder.id).remove().await?
            }
            Some(holder) => {
                tracing::debug!(holder.id, "the container name {name} is already claimed");
                return Ok(Err(holder));
            }
            None => {}
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    Ok(Err(ContainerInfo { name, ..ContainerInfo::default() }))
}

/// Returns whether a new claim may remove the container: a long-lived worker that has exited, or a
/// temporary container whose owner has exited.
pub fn is_abandoned(holder: &ContainerInfo) -> bool {
    match holder.label(Label::Kind) {
        Some("worker") => matches!(holder.state, ContainerState::Exited(_)),
        _ => is_temporary(holder) && is_orphaned(holder),
    }
}

/// Returns whether this process created the container.
pub fn is_of_this_process(container: &ContainerInfo) -> bool {
    container.label(Label::Owner) == Some(&owner())
        && container.label(Label::Boot) == Some(&boot_id())
}

fn owner() -> String {
    format!("{}@{}", std::process::id(), pid_scope())
}

/// Returns whether the container is useful only to the command that created it.
fn is_temporary(holder: &ContainerInfo) -> bool {
    matches!(holder.label(Label::Kind), Some("run" | "lock")) && !is_uncollected(holder)
}

/// Returns whether the container belongs to a run whose results have not been collected. Such a run has
/// a state file (see `PendingRun`), named after the container's id, in the directory that the `Notes`
/// label gives. If the directory is unreadable, as another user's may be, the file is assumed to exist.
fn is_uncollected(holder: &ContainerInfo) -> bool {
    let note = holder.label(Label::Notes).map(|folder| Path::new(folder).join(&holder.id));
    note.is_some_and(|note| note.try_exists().unwrap_or(true))
}

fn in_use_error(worker: &Worker, holder: &ContainerInfo) -> Error {
    let what = match worker.gpu {
        Some(_) => format!("the GPU {}", worker.title()),
        None => "the worker's container name".to_owned(),
    };
    let container = format!("the container {}", holder.name);
    let in_use = |by: String| Error::environment(format!("{what} is in use by {by}"));
    match (holder.label(Label::Worker).zip(holder.label(Label::Lab)), holder.label(Label::Profile))
    {
        (Some((name, lab)), _) => in_use(format!("the worker {name} of the lab `{lab}`")).hint(
            match worker.registration {
                Some(_) => {
                    format!("if `{lab}` is this lab under its earlier name, put `name = \"{lab}\"` in lab.toml")
                }
                None => format!("run `botyard drain {name}` in that lab's directory"),
            },
        ),
        (None, Some(profile)) => in_use(format!("a run of `{profile}`, in {container}")).hint(
            match worker.registration {
                _ if is_uncollected(holder) && is_orphaned(holder) => {
                    "`botyard collect` waits for that run, and fetches its results"
                }
                Some(_) => "wait for that run to end",
                None => "wait for that run to end, or choose other devices with --gpu",
            },
        ),
        (None, None) => in_use(container),
    }
}

/// Returns the scope in which a process id is valid: this machine's name and the PID namespace.
fn pid_scope() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}/{}", System::host_name().unwrap_or_default(), namespace.display())
}

/// Returns the kernel's boot id. Process ids are reused after a reboot.
fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// Returns whether the process that created the container is known to have exited. The answer is false
/// for a process on another machine or in another PID namespace.
fn is_orphaned(container: &ContainerInfo) -> bool {
    let owner = container.label(Label::Owner).and_then(|owner| owner.split_once('@'));
    let local_owner = owner.filter(|(_, scope)| *scope == pid_scope());
    let Some(pid) = local_owner.and_then(|(pid, _)| pid.parse::<Pid>().ok()) else { return false };
    if container.label(Label::Boot).is_some_and(|boot| boot != boot_id()) {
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
