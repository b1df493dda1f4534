//! The workers' status as text, in lines that fit the terminal.

use bytesize::ByteSize;

use super::output::{cell, line_width, table, wrapped};
use crate::config::Address;
use crate::fleet::{FailureReason, Quarantine, QuarantineReason, WorkerState, WorkerStatus};
use crate::ui;

const HEADING: [&str; 6] = ["WORKER", "DEVICE", "STATE", "FREE", "CCACHE", "BUILDER"];
/// The columns that are dropped, in this order, when the table is wider than the terminal.
const DISPENSABLE: [&str; 3] = ["BUILDER", "CCACHE", "DEVICE"];

/// Returns the status as tables, followed by the workers' problems. Workers share a table if they have
/// the same host and image, and their containers are out of date in the same ways.
pub fn text(workers: &[WorkerStatus]) -> String {
    let has_hosts = workers.iter().any(|worker| worker.host != Address::Local);
    let table = fitted_table(workers);
    let mut lines = table.lines();
    let heading = lines.next().unwrap_or_default();

    let mut sections: Vec<(String, Vec<&str>)> = Vec::new();
    for (worker, line) in workers.iter().zip(lines) {
        let title = title(worker, has_hosts);
        match sections.iter_mut().find(|(known, _)| *known == title) {
            Some((_, lines)) => lines.push(line),
            None => sections.push((title, vec![line])),
        }
    }
    let tables = sections
        .iter()
        .map(|(title, lines)| format!("{}\n{heading}\n{}", wrapped(title), lines.join("\n")));
    let problems = workers.iter().filter_map(problem).map(|text| wrapped(&text));
    match workers {
        [] => "the lab has no worker".to_owned(),
        _ => Vec::from_iter(tables.chain(problems)).join("\n\n"),
    }
}

fn fitted_table(workers: &[WorkerStatus]) -> String {
    let row = |worker: &WorkerStatus| {
        [
            worker.name.to_string(),
            cell(worker.gpu.as_ref()),
            worker.state.word().to_owned(),
            cell(worker.free_disk.map(ByteSize)),
            cell(worker.hit_rate().map(|rate| format!("{:.0}%", 100.0 * rate))),
            cell(worker.builder.as_ref()),
        ]
    };
    let without = |dropped: &[&str]| {
        let is_dropped = |column: usize| dropped.contains(&HEADING[column]);
        let heading: [&str; 6] =
            std::array::from_fn(|column| if is_dropped(column) { "" } else { HEADING[column] });
        let rows = workers.iter().map(row).map(|cells| {
            std::array::from_fn(|column| {
                if is_dropped(column) { String::new() } else { cells[column].clone() }
            })
        });
        table(heading, rows)
    };
    let fits = |table: &String| table.lines().all(|line| line.chars().count() <= line_width());
    let mut candidates = (0..DISPENSABLE.len()).map(|count| without(&DISPENSABLE[..count]));
    candidates.find(fits).unwrap_or_else(|| without(&DISPENSABLE))
}

fn title(worker: &WorkerStatus, has_hosts: bool) -> String {
    let mut title = match &worker.image {
        Some(image) => format!("Image {}", ui::sanitize_line(image)),
        None if worker.state == WorkerState::Unknown => "No answer".to_owned(),
        None => "No container".to_owned(),
    };
    title.extend(
        worker
            .image_reason_word()
            .filter(|word| worker.image.is_some() || *word != "current")
            .map(|word| format!(" ({word})")),
    );
    title.extend(has_hosts.then(|| format!(" on {}", worker.host)));
    let differences = worker.differences.as_ref().filter(|aspects| !aspects.is_empty());
    title.extend(differences.map(|aspects| format!("; differs in {}", ui::list(aspects))));
    title
}

fn problem(worker @ WorkerStatus { name, host, .. }: &WorkerStatus) -> Option<String> {
    let (problem, hint) = match (&worker.former_lab, &worker.state) {
        (Some(lab), _) => (
            format!(
                "{name} is left over from the lab `{lab}` on the host {host}, which lab.toml no longer describes"
            ),
            "`botyard up` or `botyard down` removes the worker".to_owned(),
        ),
        (_, WorkerState::Failed(reason, detail)) => {
            (format!("{name}: {}", ui::sanitize_line(detail)), hint_for(*reason, name))
        }
        (_, WorkerState::Quarantined(quarantine)) => (
            format!("{name} is quarantined: {}", ui::sanitize_line(&quarantine.detail)),
            quarantine_hint(quarantine, name),
        ),
        _ => return None,
    };
    Some(format!("{problem}\nhint: {hint}"))
}

fn quarantine_hint(quarantine: &Quarantine, name: &str) -> String {
    match quarantine.reason {
        _ if quarantine.stays_out => format!(
            "the GPU has failed too often; repair the GPU, and then run `botyard restart {name}`"
        ),
        QuarantineReason::Device => {
            format!("the worker returns once its GPU passes the probe; `botyard logs {name}` has the probe's output")
        }
        QuarantineReason::Disk => {
            "the worker cleans up and returns by itself; if FREE stays low, free some space, for example with `botyard prune`"
                .into()
        }
    }
}

fn hint_for(reason: FailureReason, name: &str) -> String {
    match reason {
        FailureReason::Password => {
            "check the name's spelling and its password file, then run `botyard up`".into()
        }
        FailureReason::NameInUse => {
            "stop the other worker of that name; this worker keeps trying".into()
        }
        FailureReason::Unreachable => {
            "check `master` and `network` in lab.toml; the worker keeps trying".into()
        }
        FailureReason::Probe => {
            format!(
                "`botyard up` looks for the GPU's node again; `botyard logs {name}` shows the probe's output"
            )
        }
        FailureReason::Device => {
            "find the cause with `botyard doctor`, repair the GPU, and run `botyard up`".into()
        }
        FailureReason::Container => {
            format!("`botyard up` tries again; `botyard logs {name}` shows the container's output")
        }
    }
}
