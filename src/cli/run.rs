//! `botyard run`

use std::process::ExitCode;

use serde_json::{Value, json};

use super::Context;
use super::job::{self, Request};
use crate::engine::Engine;
use crate::error::{Fault, Result};
use crate::pipeline::Tally;
use crate::record::Ending;
use crate::run::{Finished, Options};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    job: job::Arguments,
    /// Begin at this step, with what the last run left in the work volume
    #[arg(long, value_name = "STEP")]
    from: Option<String>,
    /// End after this step
    #[arg(long, value_name = "STEP")]
    to: Option<String>,
    /// Show the script's output in place of the progress
    #[arg(long, short)]
    verbose: bool,
}

pub async fn run(
    context: &Context,
    Arguments { job, from, to, verbose }: Arguments,
) -> Result<ExitCode> {
    let is_dry = job.dry_run;
    let request = Request::new(context, job)?;
    let range = request.script.range(from.as_deref(), to.as_deref())?;
    let engine = Engine::connect().await?;
    let job = request.prepare(context, &engine, range.gets_sources).await?;
    if is_dry {
        return job::show_plan(context, &request.workers, |worker| {
            job.run_container(worker, &range.arguments)
        });
    }

    let options = Options { range, echo: verbose, records: &context.records()? };
    let (mut finished, mut fault) = (Vec::new(), None);
    for outcome in job.run(request.workers, &options).await? {
        match outcome {
            Ok(worker) => finished.push(worker),
            Err(error) => {
                ui::say(error.report());
                fault = fault.max(Some(error.fault));
            }
        }
    }
    let fault = finished.iter().map(fault_of).fold(fault, Ord::max);
    let document = json!({"passed": fault.is_none(), "workers": finished.iter().map(entry).collect::<Vec<_>>()});
    let done = context.output.report(&summary(&finished), document)?;
    Ok(fault.map_or(done, ExitCode::from))
}

fn fault_of(worker: &Finished) -> Option<Fault> {
    match worker.record.ending {
        Ending::Error { .. } => Some(Fault::Environment),
        _ => (!worker.record.passed).then_some(Fault::Work),
    }
}

fn summary(workers: &[Finished]) -> String {
    let mut lines = Vec::new();
    for Finished { title, record, log, record_path } in workers {
        lines.push(record.summary(title, log));
        if workers.len() == 1 || !record.passed {
            lines.push(format!("  log:    {}\n  record: {}", log.display(), record_path.display()));
        }
    }
    if let [first, _, ..] = workers {
        let passed = workers.iter().filter(|worker| worker.record.passed).count();
        let folder = first.log.ancestors().nth(2).unwrap_or(&first.log).display();
        lines.push(format!(
            "{passed} of {} workers passed; their logs and records are in {folder}",
            workers.len()
        ));
    }
    lines.join("\n")
}

fn entry(Finished { record, log, record_path, .. }: &Finished) -> Value {
    json!({
        "gpu": record.gpu.as_ref().map(|gpu| &gpu.id),
        "passed": record.passed,
        "compile_only": record.compile_only,
        "ending": record.ending,
        "seconds": record.seconds,
        "tests": Tally::of(&record.tests),
        "ccache": record.ccache,
        "log": log,
        "record": record_path,
    })
}
