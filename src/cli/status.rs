//! `botyard status`

use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::output::{cell, table};
use super::{Context, rollout};
use crate::config::{Address, Name};
use crate::error::Result;
use crate::export::prometheus;
use crate::fleet::{Fleet, Goal, Purpose, Reason, State, Status};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (site, fetcher) = (context.site().await?, context.fetcher()?);
    let goals =
        site.try_goals(&context.directory, &fetcher, &context.host_root, Purpose::Compare).await?;
    let look = async |fleet: &Fleet<'_>| {
        let (_, goal) =
            goals.iter().find(|(it, _)| it.host == fleet.host).expect("each host has its try");
        statuses(fleet, goal).await
    };
    let workers = site.each(&site.fleets(), look).await?.into_iter().flatten().collect();
    let workers = site.complete(workers, |_| true).await;
    let mut document = document(&site.lab.name, &workers);
    let rollouts = rollout::overview(&site.rollouts().await?, &mut document);
    let text = if arguments.prometheus {
        prometheus::text(&site.lab.name, &workers)
    } else {
        text(&workers) + &rollouts
    };
    context.report_on(&site, &text, document)
}

/// A lab that `up` would refuse still has workers to show.
async fn statuses(fleet: &Fleet<'_>, goal: &Result<Goal<'_>>) -> Result<Vec<Status>> {
    let compared = async { fleet.status(Some(goal.as_ref().map_err(Clone::clone)?)).await };
    let error = match compared.await {
        Ok(workers) => return Ok(workers),
        Err(error) => error,
    };
    let workers = fleet.status(None).await?;
    if workers.iter().any(|worker| worker.image.is_some()) {
        ui::warn(format_args!("cannot tell what differs from lab.toml: {error}"));
    }
    Ok(workers)
}

pub fn text(workers: &[Status]) -> String {
    let has_hosts = workers.iter().any(|worker| worker.host != Address::Local);
    let row = |worker: &Status| {
        let builder = worker.builder.iter().map(|name| format!(" ({})", ui::harmless(name)));
        [
            worker.name.to_string(),
            if has_hosts { worker.host.to_string() } else { String::new() },
            cell(worker.gpu.as_ref()),
            cell(worker.image.as_ref()) + if worker.is_held { " (held)" } else { "" },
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
    for worker in workers {
        if let State::Failed(reason, detail) = &worker.state {
            let name = &worker.name;
            text += &format!("\n\n{name}: {}\nhint: {}", ui::harmless(detail), cure(*reason, name));
        }
    }
    text
}

fn cure(reason: Reason, name: &str) -> String {
    match reason {
        Reason::Password => {
            "check the name's spelling and its password file, then run `botyard up`".into()
        }
        Reason::NameInUse => "stop that one; this one keeps trying".into(),
        Reason::Unreachable => {
            "check `master` and `network` in lab.toml; the worker keeps trying".into()
        }
        Reason::Probe => {
            format!("`botyard up` looks for the GPU's node again; `botyard logs {name}` has more")
        }
        Reason::Device => "`botyard doctor` may know why; then run `botyard up`".into(),
        Reason::Container => {
            format!("`botyard up` tries again; `botyard logs {name}` may have more")
        }
    }
}

pub fn document(lab: &Name, workers: &[Status]) -> Value {
    let entry = |worker: &Status| {
        let failure = match &worker.state {
            State::Failed(reason, detail) => json!({"reason": reason, "detail": detail}),
            _ => Value::Null,
        };
        json!({
            "name": worker.name,
            "host": worker.host,
            "profile": worker.profile,
            "gpu": worker.gpu,
            "image": worker.image,
            "held": worker.is_held,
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

fn hit_rate(worker: &Status) -> Option<f64> {
    let used = worker.ccache.filter(|used| used.hits + used.misses > 0)?;
    Some(used.hits as f64 / (used.hits + used.misses) as f64)
}
