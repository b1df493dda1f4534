//! `botyard status`

use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::output::{cell, table};
use super::{Context, rollout};
use crate::config::{Address, Name};
use crate::error::Result;
use crate::export::prometheus;
use crate::fleet::{FailureReason, WorkerState, WorkerStatus};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (fleet, fetcher) = (context.fleet().await?, context.fetcher()?);
    let workers = fleet.status(context.lab_inputs(&fetcher)).await?;
    let mut document = document(&fleet.lab.name, &workers);
    let rollouts = rollout::overview(&fleet.rollouts().await?, &mut document);
    let text = if arguments.prometheus {
        prometheus::text(&fleet.lab.name, &workers)
    } else {
        text(&workers) + &rollouts
    };
    context.report_on(&fleet, &text, document)
}

pub fn text(workers: &[WorkerStatus]) -> String {
    let has_hosts = workers.iter().any(|worker| worker.host != Address::Local);
    let row = |worker: &WorkerStatus| {
        let builder = worker.builder.iter().map(|name| format!(" ({})", ui::sanitize_line(name)));
        [
            worker.name.to_string(),
            if has_hosts { worker.host.to_string() } else { String::new() },
            cell(worker.gpu.as_ref()),
            cell(worker.image.as_ref())
                + &String::from_iter(image_reason(worker).map(|word| format!(" ({word})"))),
            format!("{}{}", worker.state.word(), String::from_iter(builder)),
            cell(
                worker
                    .differences
                    .as_ref()
                    .map(|it| if it.is_empty() { "no".to_owned() } else { it.join(",") }),
            ),
            cell(worker.free_disk.map(ByteSize)),
            cell(hit_rate(worker).map(|rate| format!("{:.0}%", 100.0 * rate))),
        ]
    };
    let heading = [
        "WORKER",
        if has_hosts { "HOST" } else { "" },
        "DEVICE",
        "IMAGE",
        "STATE",
        "DIFFERS",
        "FREE",
        "CCACHE",
    ];
    let mut text = table(heading, workers.iter().map(row));
    for worker @ WorkerStatus { name, host, .. } in workers {
        if let Some(lab) = &worker.former_lab {
            text += &format!(
                "\n\n{name} is left over from the lab `{lab}` on the host {host}, which lab.toml no longer describes\n\
                 hint: `botyard up` or `botyard down` removes the worker"
            );
        } else if let WorkerState::Failed(reason, detail) = &worker.state {
            text += &format!(
                "\n\n{name}: {}\nhint: {}",
                ui::sanitize_line(detail),
                hint_for(*reason, name)
            );
        }
    }
    text
}

fn image_reason(worker: &WorkerStatus) -> Option<&'static str> {
    worker.image_reason.map(Into::into).or(worker.is_held.then_some("held"))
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

pub fn document(lab: &Name, workers: &[WorkerStatus]) -> Value {
    let entry = |worker: &WorkerStatus| {
        let failure = match &worker.state {
            WorkerState::Failed(reason, detail) => json!({"reason": reason, "detail": detail}),
            _ => Value::Null,
        };
        json!({
            "name": worker.name,
            "host": worker.host,
            "profile": worker.profile,
            "gpu": worker.gpu,
            "image": worker.image,
            "image_reason": worker.image_reason,
            "held": worker.is_held,
            "former_lab": worker.former_lab,
            "state": worker.state.word(),
            "builder": worker.builder,
            "failure": failure,
            "differs": worker.differences.as_ref().map(|aspects| !aspects.is_empty()),
            "differences": worker.differences,
            "free_disk": worker.free_disk,
            "ccache": worker.ccache.map(|it| json!({"hits": it.hits, "misses": it.misses, "hit_rate": hit_rate(worker)})),
        })
    };
    json!({"lab": lab, "workers": Vec::from_iter(workers.iter().map(entry))})
}

fn hit_rate(worker: &WorkerStatus) -> Option<f64> {
    let used = worker.ccache.filter(|used| used.hits + used.misses > 0)?;
    Some(used.hits as f64 / (used.hits + used.misses) as f64)
}
