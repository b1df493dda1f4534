//! Checks each GPU's driver, device nodes, error counters, permissions and CDI specification.

use super::{Finding, ObservedMachine};
use crate::host::{ErrorCounts, Gpu, Unusable};
use crate::worker;

pub fn cards(ObservedMachine { host, .. }: &ObservedMachine) -> Vec<Finding> {
    if host.unusable.is_empty() {
        return vec![Finding::ok("every GPU has its driver")];
    }
    let finding =
        |Unusable { id, problem, cure, may_be_intended, .. }: &Unusable| match may_be_intended {
            true => Finding::warning(problem, cure).about(id),
            false => Finding::failure(problem, cure).about(id),
        };
    host.unusable.iter().map(finding).collect()
}

pub fn drivers_and_nodes(machine: &ObservedMachine) -> Vec<Finding> {
    let check = |gpu: &Gpu| {
        let libraries = worker::driver_files(gpu, machine.host.nvidia_driver.as_ref(), false);
        match (&gpu.problem, libraries) {
            (Some(it), _) if !it.is_permission_error() => Finding::failure(it.found(), it.cure()),
            (_, Err(error)) if !machine.uses_cdi_for(gpu) => {
                Finding::of_error(&error, "install the driver again")
            }
            _ => Finding::ok("the driver and the device nodes are there"),
        }
    };
    match &machine.host.gpus[..] {
        [] => vec![Finding::ok("no driver offers a GPU")],
        gpus => gpus.iter().map(|gpu| check(gpu).about(&gpu.id)).collect(),
    }
}

/// Only warns, because the counters cover all the time since the driver was loaded.
pub fn error_counters(machine: &ObservedMachine) -> Vec<Finding> {
    let check = |counts: &ErrorCounts| match counts.describe() {
        Some(found) if counts.nonzero().any(|(counter, _)| counter.is_fatal) => Finding::warning(
            format!("the GPU has counted: {found}"),
            "test the GPU with `botyard run PROFILE --smoke --soak 30m`, and replace it if the counts rise",
        ),
        Some(found) => Finding::ok(format!("the GPU has counted: {found}")),
        None if counts.0.is_empty() => Finding::ok("the kernel has no error counter for the GPU"),
        None => Finding::ok("all error counters are zero"),
    };
    machine.error_counts.iter().map(|(address, counts)| check(counts).about(address)).collect()
}

pub fn permissions(ObservedMachine { host, home, .. }: &ObservedMachine) -> Vec<Finding> {
    let inaccessible = host.gpus.iter().filter_map(|gpu| {
        let problem = gpu.problem.as_ref().filter(|it| it.is_permission_error())?;
        Some(Finding::failure(problem.found(), problem.cure()).about(&gpu.id))
    });
    let hidden = host.warnings.iter().map(|warning| {
        Finding::warning(warning, "run botyard outside any container or job that hides devices")
    });
    let path = home.path.display();
    let home = match home.is_writable {
        true => Finding::ok(format!("botyard may write to {path}")),
        false => Finding::failure(
            format!("botyard may not write to {path}"),
            "set BOTYARD_HOME to a directory of your own",
        ),
    };
    inaccessible.chain(hidden).chain([home]).collect()
}

/// Checks the CDI specifications. A stale specification is a failure only if the engine uses CDI.
pub fn cdi(machine: &ObservedMachine) -> Vec<Finding> {
    let is_used = machine.host.gpus.iter().any(|gpu| machine.uses_cdi_for(gpu));
    machine
        .host
        .cdi
        .iter()
        .map(|it| specification(&it.path, it.mismatch.as_deref(), is_used))
        .collect()
}

fn specification(path: &str, mismatch: Option<&str>, is_used: bool) -> Finding {
    let Some(mismatch) = mismatch else {
        return Finding::ok(format!("{path} agrees with the host"));
    };
    let found = format!("{path} {mismatch}");
    let cure = format!("run `sudo nvidia-ctk cdi generate --output={path}`");
    if is_used { Finding::failure(found, cure) } else { Finding::warning(found, cure) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict::{Failure, Ok, Warning};

    #[test]
    fn a_stale_specification_fails_where_the_engine_uses_cdi() {
        let verdict =
            |(mismatch, is_used)| specification("/etc/cdi/a.yaml", mismatch, is_used).verdict;
        let cases = [(None, true), (Some("is stale"), false), (Some("is stale"), true)];
        assert_eq!(cases.map(verdict), [Ok, Warning, Failure]);
    }
}
