//! Claims. The engine lets one container have a name, so creating a worker's container claims its
//! device and its volumes, for as long as the container exists.

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::Worker;
use crate::engine::{Container, ContainerSpec, Engine, KIND};
use crate::error::{Error, Result};

/// The process that made a container: `PID@PLACE`.
const OWNER: &str = "botyard.owner";

/// A worker with no device moves on to the first slot that is free.
pub async fn claim(
    engine: &Engine,
    worker: &mut Worker,
    specify: impl Fn(&Worker) -> Result<ContainerSpec>,
) -> Result<Container> {
    loop {
        match try_claim(engine, specify(worker)?).await? {
            Ok(container) => return Ok(container),
            Err(_) if worker.gpu.is_none() => worker.slot += 1,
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

/// The container, or a description of the one that is in its way.
async fn try_claim(engine: &Engine, mut spec: ContainerSpec) -> Result<Result<Container, String>> {
    spec.labels.insert(OWNER.to_owned(), format!("{}@{}", std::process::id(), place()));
    let name = spec.name.clone().unwrap_or_default();
    // The engine holds a name for a moment before a container can be inspected, and after.
    for _ in 0..50 {
        if let Some(container) = engine.try_create(&spec).await? {
            return Ok(Ok(container));
        }
        if let Some(holder) = engine.holder(&name).await? {
            let label = |key| holder.labels.get(key).map_or("", String::as_str);
            if label(KIND) != "run" || !has_ended(label(OWNER)) {
                return Ok(Err(match label("botyard.profile") {
                    "" => format!("the container {name}"),
                    profile => format!("a run of `{profile}`, in the container {name}"),
                }));
            }
            holder.container.remove().await?;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    Ok(Err(format!("the container {name}")))
}

fn busy(worker: &Worker, holder: &str) -> Error {
    Error::environment(format!("the GPU {} is in use by {holder}", worker.title()))
        .hint("wait for it to end, or choose other devices with --gpu")
}

/// Where a process number means something: this machine's name, and its namespace of processes.
fn place() -> String {
    let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{}/{}", System::host_name().unwrap_or_default(), namespace.display())
}

/// Whether the owner is known to be gone. Of one elsewhere, nothing is known.
fn has_ended(owner: &str) -> bool {
    let here = owner.split_once('@').filter(|(_, there)| *there == place());
    let Some(pid) = here.and_then(|(pid, _)| pid.parse::<Pid>().ok()) else { return false };
    let Ok(mut system) = System::new() else { return false };
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        true,
        ProcessRefreshKind::nothing(),
    );
    system.process(pid).is_none_or(|process| process.status() == ProcessStatus::Zombie)
}
