//! `botyard status`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::wrapped;
use super::{Context, rollout, status_text};
use crate::config::{LAB_FILE, Name};
use crate::error::{Doing, Error, Result};
use crate::export::{prometheus, status_page};
use crate::files::replace_file;
use crate::fleet::{Fleet, WorkerState, WorkerStatus};
use crate::redact;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// Print Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Also write the status to FILE, as one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Keep the status up to date until interrupted
    #[arg(long, conflicts_with = "prometheus")]
    watch: bool,
}

pub async fn run(context: &Context, mut arguments: Arguments) -> Result<ExitCode> {
    if arguments.watch && context.output.json {
        return Err(Error::input("--watch cannot be used with --json"));
    }
    let inputs = [context.directory.root.join(LAB_FILE)];
    arguments.html = arguments.html.map(|path| context.output_file(path, &inputs)).transpose()?;
    let fleet = context.fleet().await?;
    if arguments.watch {
        return watch(context, fleet, &arguments).await;
    }
    let (text, document) = observe(context, &fleet, &arguments).await?;
    context.report_on(&fleet, &text, document)
}

/// Returns the status as text and as JSON, and writes the web page.
async fn observe(
    context: &Context,
    fleet: &Fleet,
    arguments: &Arguments,
) -> Result<(String, Value)> {
    let status = fleet.status(context.lab_inputs(&context.fetcher()?)).await?;
    let (rollouts, workers) = (fleet.rollouts().await?, &status.workers);
    if let Some(path) = &arguments.html {
        let page = status_page::Page {
            lab: &fleet.lab.name,
            status: &status,
            failures: &fleet.failures(),
            rollouts: &rollouts,
            time: Timestamp::now(),
            reloads: arguments.watch,
        };
        replace_file(path, page.render().as_bytes())?;
    }
    let mut document = document(&fleet.lab.name, workers);
    let rollouts = rollout::overview(&rollouts, &mut document);
    let text = match arguments.prometheus {
        true => prometheus::text(&fleet.lab.name, workers),
        false => status_text::text(workers) + &wrapped(&rollouts),
    };
    Ok((text, document))
}

/// Shows the status until interrupted. On a terminal, the screen is redrawn at every refresh. A pipe or
/// a file gets a new report only when the status has changed.
async fn watch(context: &Context, fleet: Fleet, arguments: &Arguments) -> Result<ExitCode> {
    let mut text = observe(context, &fleet, arguments).await?.0;
    let (mut kept, mut shown) = (Some(fleet), String::new());
    loop {
        let is_terminal = io::stdout().is_terminal();
        if is_terminal || text != shown {
            let start = if is_terminal { CLEAR_SCREEN } else { "" };
            let time = Timestamp::now().strftime("%F %T UTC");
            match writeln!(io::stdout(), "{start}{time}\n\n{}\n", redact::masked(&text)) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(ExitCode::SUCCESS);
                }
                written => written.doing("write to standard output")?,
            }
        }
        shown = text;
        tokio::time::sleep(WATCH_INTERVAL).await;
        text = refresh(context, &mut kept, arguments).await.unwrap_or_else(|error| error.report());
    }
}

/// Returns the current status as text. The connections in `kept` are reused, unless a host has failed or
/// `lab.toml` has changed.
async fn refresh(
    context: &Context,
    kept: &mut Option<Fleet>,
    arguments: &Arguments,
) -> Result<String> {
    let lab = json!(context.directory.lab()?.value);
    let fleet = match kept.take() {
        Some(fleet) if fleet.failures().is_empty() && json!(fleet.lab.value) == lab => fleet,
        _ => context.fleet().await?,
    };
    let (text, _) = observe(context, &fleet, arguments).await?;
    *kept = Some(fleet);
    Ok(text)
}

pub fn document(lab: &Name, workers: &[WorkerStatus]) -> Value {
    let entry = |worker: &WorkerStatus| {
        let failure = match &worker.state {
            WorkerState::Failed(reason, detail) => json!({"reason": reason, "detail": detail}),
            _ => Value::Null,
        };
        let quarantine = match &worker.state {
            WorkerState::Quarantined(quarantine) => Some(quarantine),
            _ => None,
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
            "quarantine": quarantine,
            "quarantines": worker.quarantines,
            "errors": worker.errors,
            "builds": worker.builds,
            "differs": worker.differences.as_ref().map(|aspects| !aspects.is_empty()),
            "differences": worker.differences,
            "free_disk": worker.free_disk,
            "ccache": worker.ccache.map(|it| json!({"hits": it.hits, "misses": it.misses, "hit_rate": worker.hit_rate()})),
        })
    };
    json!({"lab": lab, "workers": Vec::from_iter(workers.iter().map(entry))})
}
