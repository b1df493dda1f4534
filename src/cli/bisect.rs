//! `botyard bisect`

use std::num::NonZeroUsize;
use std::process::ExitCode;

use serde_json::json;

use super::{Context, case};
use crate::config::{LLVM, SingleLine};
use crate::error::{Error, Fault, Result};
use crate::replay::bisect::{BisectResult, Bisection};
use crate::replay::{Replay, ReplayOptions, commits_between};
use crate::run::Session;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    case: case::Arguments,
    /// A revision of LLVM that does not have the failure
    #[arg(long, value_name = "REVISION")]
    good: SingleLine,
    /// A revision of LLVM that has the failure [default: the original's]
    #[arg(long, value_name = "REVISION")]
    bad: Option<SingleLine>,
    /// Count a revision as good only after it has passed this many times
    #[arg(long, value_name = "TIMES", default_value = "1")]
    repeat: NonZeroUsize,
    /// Discard the saved results of earlier searches
    #[arg(long)]
    restart: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (directory, fetcher, home) = (&context.directory, &context.fetcher()?, &context.home()?);
    let (case, options) = arguments.case.open(context, fetcher, true).await?;
    if !case.original.has_failed() {
        return Err(Error::input("the original had no failure to look for"));
    }
    let mut options = ReplayOptions { only_failed: true, ..options };
    let commits = &commits_between(directory, &case, &options, &arguments.good, arguments.bad)?;
    // A profile with its own script fetches LLVM itself, and needs only the revision.
    options
        .replacements
        .sources
        .retain(|(name, _)| &**name != LLVM || case.sources.contains_key(name));
    let host = context.host_for_workers(arguments.case.dry_run).await?;
    let engine = context.engine().await?;
    let replay = Replay::plan(&case, &options, (&host, fetcher, &engine)).await?;
    let (count, runs) = (commits.len() - 1, 2 + (commits.len() - 1).next_power_of_two().ilog2());
    let estimate = format!("{} to search, in about {runs} runs", ui::count(count, "commit"));
    if arguments.case.dry_run {
        let commits = Vec::from_iter(commits.iter().map(|(id, _)| id));
        return context.output.report(&estimate, json!({"dry_run": true, "commits": commits}));
    }

    ui::say(estimate);
    let repeat = arguments.repeat.get();
    let session =
        Session::begin(&context.records()?, &replay.job.profile.name, arguments.case.verbose)?;
    let mut bisection =
        Bisection { replay, options, directory, fetcher, commits, repeat, home, session };
    report(context, commits, bisection.run(arguments.restart).await?)
}

fn report(
    context: &Context,
    commits: &[(String, String)],
    BisectResult { suspects, trials }: BisectResult,
) -> Result<ExitCode> {
    let suspects = &commits[suspects];
    let (heading, culprit) = match suspects {
        [(only, _)] => ("The first bad commit is", Some(only)),
        _ => (
            "The first bad commit is one of these, of which only the last gets as far as the failure:",
            None,
        ),
    };
    let mut text = heading.to_owned();
    text.extend(
        suspects.iter().map(|(id, subject)| format!("\n  {id} {}", ui::sanitize_line(subject))),
    );
    text.extend(
        suspects.last().map(|(id, _)| format!("\n  record: {}", trials[id].record.display())),
    );

    let tried = commits.iter().flat_map(|(id, _)| Some((id, trials.get(id)?)));
    let document = json!({
        "commit": culprit,
        "suspects": Vec::from_iter(suspects.iter().map(|(id, subject)| json!({"commit": id, "subject": subject}))),
        "trials": Vec::from_iter(tried.map(|(id, it)| json!({"commit": id, "mark": it.mark, "record": it.record}))),
    });
    let done = context.output.report(&text, document)?;
    Ok(culprit.map_or(Fault::Work.into(), |_| done))
}
