//! `botyard gpus`

use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::json;

use super::Context;
use super::output::{cell, table};
use crate::error::Result;
use crate::host::{ErrorCounts, Gpu, Unusable};
use crate::ui;

pub async fn run(context: &Context) -> Result<ExitCode> {
    let host = context.host().await?;
    let errors = host.error_counts(context.link().await?).await;
    host.warnings.iter().for_each(ui::warn);
    let driver = host.nvidia_driver.as_ref().map(|driver| &driver.version);

    let mut text = format!(
        "{}, {}, {}, {} of memory",
        ui::count(host.gpus.len(), "GPU"),
        ui::count(host.cpus.len(), "core"),
        ui::count(host.numa_nodes.len().max(1), "NUMA node"),
        ByteSize(host.memory),
    );
    text.extend(driver.map(|version| format!(", NVIDIA driver {version}")));
    if !host.gpus.is_empty() {
        let heading = ["ID", "VENDOR", "ARCH", "NODE", "NUMA", "MODEL", "ERRORS", "PROBLEM"];
        let rows = host.gpus.iter().map(|gpu| row(gpu, &errors[&gpu.pci]));
        text = format!("{}\n\n{text}", table(heading, rows));
    }
    for (address, counts) in &errors {
        text.extend(counts.describe().map(|counts| format!("\n{address} has counted: {counts}")));
    }
    for Unusable { id, problem, cure, .. } in &host.unusable {
        text += &format!("\nNo worker can use {id}: {problem}; {cure}");
    }
    if let Some(driver) = host.nvidia_driver.as_ref().filter(|driver| !driver.has_libcuda()) {
        let version = &driver.version;
        text += &format!(
            "\nWithout CDI, no worker can use an NVIDIA GPU: the host has no libcuda.so.{version}"
        );
    }
    let entry = |gpu: &Gpu| {
        let mut entry = json!(gpu);
        entry["errors"] = json!(errors[&gpu.pci]);
        entry
    };
    let document = json!({
        "gpus": Vec::from_iter(host.gpus.iter().map(entry)),
        "unusable": host.unusable,
        "warnings": host.warnings,
        "cores": host.cpus.len(),
        "numa_nodes": host.numa_nodes,
        "memory": host.memory,
        "nvidia_driver": driver,
    });
    context.output.report(&text, document)
}

fn row(gpu: &Gpu, errors: &ErrorCounts) -> [String; 8] {
    let node = gpu
        .render_minor
        .map(|minor| format!("renderD{minor}"))
        .or(gpu.minor.map(|minor| format!("nvidia{minor}")));
    let (arch, model, problem) = (gpu.arch.as_ref(), gpu.model.as_ref(), gpu.problem.as_ref());
    [
        gpu.id.clone(),
        gpu.vendor.to_string(),
        cell(arch),
        cell(node),
        cell(gpu.numa_node),
        cell(model),
        cell(errors.0.values().copied().reduce(u64::saturating_add)),
        cell(problem),
    ]
}
