//! `botyard reproduce`

use std::process::ExitCode;

use serde_json::json;

use super::{Context, case, job, run};
use crate::error::Result;
use crate::image::Difference;
use crate::record::Ending;
use crate::replay::{Case, Replay, ReplayFinding, ReplayOptions, ReplayVerdict};
use crate::run::{FinishedRun, Session};
use crate::ui;

const MAX_FINDINGS_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    case: case::Arguments,
    /// Run only the tests that failed
    #[arg(long)]
    failed: bool,
    /// Stop at the step that failed, and open a shell there
    #[arg(long, conflicts_with = "json")]
    shell: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let fetcher = &context.fetcher()?;
    let (case, options) = arguments.case.open(context, fetcher, false).await?;
    let options = ReplayOptions {
        only_failed: arguments.failed,
        ends_at_failure: arguments.shell,
        ..options
    };
    let host = context.host_for_workers(arguments.case.dry_run).await?;
    let engine = context.engine().await?;
    let mut replay = Replay::plan(&case, &options, (&host, fetcher, &engine)).await?;
    if arguments.case.dry_run {
        let container = replay.job.run_container(&replay.worker, &replay.range)?;
        return job::show_plan(context, &replay.job.profile, None, &[(&replay.worker, container)]);
    }

    replay.prepare(&options, &context.directory, fetcher).await?;
    replay.remove_old_volumes().await?;
    let differences = replay.differences();
    let session =
        Session::begin(&context.records()?, &replay.job.profile.name, arguments.case.verbose)?;
    let finished = replay.run(&replay.range, &session).await?;
    let status = report(context, &case, &differences, &finished)?;
    if arguments.shell && finished.record.ending != Ending::Interrupted {
        replay.shell(&finished).await?;
    }
    Ok(status)
}

fn report(
    context: &Context,
    case: &Case,
    differences: &[Difference],
    finished: &FinishedRun,
) -> Result<ExitCode> {
    let record = &finished.record;
    let findings = case.original.judge(record);
    let mut lines = vec![run::with_paths(finished) + "\n"];
    lines.extend(on_the_master(case));
    let is_same_image = case.image == Some(record.image.config_digest);
    lines.extend(
        is_same_image
            .then(|| format!("The image is the original's: {}", record.image.config_digest)),
    );
    lines.push(match differences.is_empty() {
        true => "Nothing is known to differ from the original.".to_owned(),
        false => "From the original to this run:".to_owned(),
    });
    lines.extend(differences.iter().map(|difference| format!("  {difference}")));
    lines.push(format!("\n{}", conclusion(case, &findings)));
    lines.extend(findings.iter().take(MAX_FINDINGS_SHOWN).map(line));
    if findings.len() > MAX_FINDINGS_SHOWN {
        lines.push(format!(
            "  and {} more, which --json lists",
            findings.len() - MAX_FINDINGS_SHOWN
        ));
    }
    if record.profile.compile_only {
        lines.push(
            "No test was run, so this cannot show a wrong result, a crash or a hang.".to_owned(),
        );
    }

    let document = json!({
        "passed": record.passed,
        "reproduced": findings.iter().any(|it| it.verdict == ReplayVerdict::Same),
        "verdicts": findings,
        "differences": differences,
        "config_digest": record.image.config_digest,
        "build": case.original.build,
        "workers": [run::entry(finished)],
    });
    let done = context.output.report(&lines.join("\n"), document)?;
    Ok(finished.fault().map_or(done, ExitCode::from))
}

fn on_the_master(case: &Case) -> Vec<String> {
    let Some(build) = &case.original.build else { return Vec::new() };
    let revision = build.revision.iter().map(|revision| format!(", at {revision}"));
    let mut lines = vec![format!(
        "On the master: {} #{} on {}{}",
        build.builder,
        build.number,
        build.worker,
        String::from_iter(revision)
    )];
    lines.extend(build.host.lines().take(10).map(|line| format!("  {line}")));
    for step in &build.failed {
        lines.push(format!(
            "  step `{}` failed: {}",
            step.name,
            step.command.as_deref().unwrap_or("it has no log")
        ));
    }
    lines.extend(build.is_guess.then(|| format!("Note that {}.", case.guess_warning())));
    lines.iter().map(|line| ui::sanitize_line(line)).collect()
}

fn conclusion(case: &Case, findings: &[ReplayFinding]) -> &'static str {
    let old = || findings.iter().map(|it| it.verdict).filter(|it| *it != ReplayVerdict::New);
    match () {
        _ if !case.original.has_failed() => "The original had no failure.",
        _ if old().all(|it| it == ReplayVerdict::Same) => "Reproduced:",
        _ if old().any(|it| it == ReplayVerdict::Same) => "Reproduced in part:",
        _ if old().any(|it| it == ReplayVerdict::Different) => {
            "The run fails, but not in the same way:"
        }
        _ if old().any(|it| it == ReplayVerdict::NotRun) => {
            "Cannot tell, since some of the failed tests or steps did not run:"
        }
        _ => "Not reproduced:",
    }
}

fn line(ReplayFinding { verdict, step, sdk, test }: &ReplayFinding) -> String {
    let mut what = test.clone().unwrap_or_else(|| format!("the step `{step}`"));
    what.extend(sdk.iter().map(|sdk| format!(" ({sdk})")));
    format!("  {:18}  {}", verdict.words(), ui::sanitize_line(&what))
}
