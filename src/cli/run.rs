//! `botyard run`

use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};

use super::{Context, job, soak};
use crate::config::Timeout;
use crate::error::Result;
use crate::format::Stored;
use crate::pipeline::TestCounts;
use crate::record::format;
use crate::run::{FinishedRun, Job, RunOutcome, Session};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    /// Begin at this step, reusing the last run's work volume
    #[arg(long, value_name = "STEP")]
    from: Option<String>,
    /// End after this step
    #[arg(long, value_name = "STEP")]
    to: Option<String>,
    /// Repeat the run on all GPUs for this long, such as `30m`, and name the flaky and the slow GPUs
    #[arg(long, value_name = "TIME", conflicts_with_all = ["from", "to", "compile_only", "build_each"])]
    soak: Option<Timeout>,
    /// Show the script's output in place of the progress
    #[arg(long, short)]
    verbose: bool,
}

pub async fn run(
    context: &Context,
    Arguments { job, from, to, soak, verbose }: Arguments,
) -> Result<ExitCode> {
    let request = job.request(context).await?;
    if soak.is_some() {
        request.require_soakable()?;
    }
    let range = request.range(from.as_deref(), to.as_deref())?;
    let engine = context.engine().await?;
    let fetcher = context.fetcher()?;
    let job = request.prepare(&context.directory, &fetcher, &engine, range.gets_sources()).await?;
    if request.options.is_dry {
        let builder = request.builder_for(&range);
        let (build, workers) = job.plan_containers(builder, &request.workers, &range)?;
        return job::show_plan(context, &job.profile, build, &workers);
    }

    let session = Session::begin(&context.records()?, &job.profile.name, verbose)?;
    if let Some(time) = soak {
        let results = request.soak(&job, &range, &session, time.duration()).await?;
        return soak::report(context, &results, session.folder());
    }
    let job = Job {
        pending_dir: Some(context.pending_runs_dir()?).filter(|_| engine.link.is_remote()),
        ..job
    };
    let outcome = request.run(&job, &range, &session).await?;
    report(context, &outcome, session.folder())
}

fn report(context: &Context, outcome: &RunOutcome, folder: &Path) -> Result<ExitCode> {
    outcome.errors().for_each(|error| ui::say(error.report()));
    let (finished, fault) = (outcome.workers.iter().flatten(), outcome.fault());

    // A worker passes only if the shared build passed. A worker that ran no test is called idle, and its
    // JSON entry is a copy of the build's entry with the worker's own GPU.
    let build = outcome.build.as_ref().map(entry);
    let idle = outcome.idle.iter().filter_map(|worker| {
        let mut entry = build.clone()?;
        entry["gpu"] = json!(worker.gpu.as_ref().map(|gpu| &gpu.id));
        Some(entry)
    });
    let mut workers: Vec<Value> = finished.map(entry).chain(idle).collect();
    if outcome.build.as_ref().is_some_and(|build| !build.record.passed) {
        workers.iter_mut().for_each(|worker| worker["passed"] = false.into());
    }
    workers.sort_by_key(|worker| worker["gpu"].to_string());
    let document = json!({"passed": fault.is_none(), "build": build, "workers": workers});
    let done = context.output.report(&summary(outcome, folder), document)?;
    Ok(fault.map_or(done, ExitCode::from))
}

fn summary(RunOutcome { build, workers, idle }: &RunOutcome, folder: &Path) -> String {
    let mut lines = Vec::new();
    for finished @ FinishedRun { title, record, log, .. } in
        build.iter().chain(workers.iter().flatten())
    {
        let is_brief = workers.len() > 1 && record.passed;
        lines.push(if is_brief { record.summary(title, log) } else { with_paths(finished) });
    }
    if !idle.is_empty() {
        lines.push(format!("no test ran on {}", ui::count(idle.len(), "GPU")));
    } else if workers.len() > 1 {
        let passed = workers.iter().flatten().filter(|worker| worker.record.passed).count();
        lines.push(format!(
            "{passed} of {} workers passed; their logs and records are in {}",
            workers.len(),
            folder.display()
        ));
    }
    lines.join("\n")
}

pub fn with_paths(FinishedRun { title, record, log, record_path, .. }: &FinishedRun) -> String {
    let summary = record.summary(title, log);
    format!("{summary}\n  log:    {}\n  record: {}", log.display(), record_path.display())
}

pub fn entry(FinishedRun { record, log, record_path, .. }: &FinishedRun) -> Value {
    json!({
        "gpu": record.gpu.as_ref().map(|gpu| &gpu.id),
        "passed": record.passed,
        "compile_only": record.compile_only,
        "smoke": record.profile.is_smoke(),
        "ending": format::Ending::store(&record.ending),
        "out_of_memory": record.out_of_memory,
        "seconds": record.seconds,
        "tests": TestCounts::of(&record.tests),
        "sdks": record.tallies_by_sdk(),
        "ccache": record.ccache,
        "log": log,
        "record": record_path,
    })
}
