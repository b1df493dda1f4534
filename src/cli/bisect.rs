//! `botyard bisect`

use std::num::NonZeroUsize;
use std::process::ExitCode;

use serde_json::json;

use super::{Context, case};
use crate::config::{ConfigKind, LLVM, Line, Source, local_path};
use crate::error::{Error, Fault, Result};
use crate::git;
use crate::replay::bisect::{Answer, Bisection};
use crate::replay::{Case, Replay, Variations};
use crate::run::Session;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    case: case::Arguments,
    /// A revision of LLVM that does not have the failure
    #[arg(long, value_name = "REVISION")]
    good: Line,
    /// A revision of LLVM that has the failure [default: the original's]
    #[arg(long, value_name = "REVISION")]
    bad: Option<Line>,
    /// Count a revision as good only after it has passed this many times
    #[arg(long, value_name = "TIMES", default_value = "1")]
    repeat: NonZeroUsize,
    /// Discard the saved results of earlier searches
    #[arg(long)]
    restart: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (directory, fetcher, home) = (&context.directory, &context.fetcher()?, &context.home()?);
    let (case, variations) = arguments.case.open(context, fetcher, true).await?;
    if !case.original.has_failed() {
        return Err(Error::input("the original had no failure to look for"));
    }
    let mut variations = Variations { only_failed: true, ..variations };
    let commits = &history(context, &case, &variations, &arguments)?;
    // A profile with its own script fetches LLVM itself, and needs only the revision.
    variations
        .replacements
        .sources
        .retain(|(name, _)| &**name != LLVM || case.sources.contains_key(name));
    let (host, engine) = (context.host_for_workers(false).await?, context.engine().await?);
    let replay = Replay::plan(&case, &variations, (&host, fetcher, &engine)).await?;
    let (count, runs) = (commits.len() - 1, 2 + (commits.len() - 1).next_power_of_two().ilog2());
    let outlook = format!("{} to search, in about {runs} runs", ui::count(count, "commit"));
    if arguments.case.dry_run {
        let commits = Vec::from_iter(commits.iter().map(|(id, _)| id));
        return context.output.report(&outlook, json!({"dry_run": true, "commits": commits}));
    }

    ui::say(outlook);
    let repeat = arguments.repeat.get();
    let session =
        Session::begin(&context.records()?, &replay.job.profile.name, arguments.case.verbose)?;
    let mut bisection =
        Bisection { replay, variations, directory, fetcher, commits, repeat, home, session };
    report(context, commits, bisection.run(arguments.restart).await?)
}

fn history(
    context: &Context,
    case: &Case,
    variations: &Variations,
    arguments: &Arguments,
) -> Result<Vec<(String, String)>> {
    let recorded = case.sources.iter().find(|(name, _)| &***name == LLVM).map(|(_, it)| it);
    let built = case.original.build.as_ref().and_then(|build| build.revision.as_ref());
    let original =
        recorded.and_then(|it| it.commit.as_ref()).or(built).and_then(|it| it.parse().ok());
    let bad = arguments.bad.clone().or(original).ok_or_else(|| {
        Error::input("the original's revision of LLVM is not known").hint("give one with --bad")
    })?;
    let given =
        variations.replacements.sources.iter().rfind(|(name, _)| &**name == LLVM).map(|(_, it)| it);
    let clone = tempfile::tempdir()?;
    let repository = match (given, recorded.map(|it| &it.source)) {
        (Some(Source::Path { path }), _) => context.directory.locate(ConfigKind::Profile, path)?,
        (Some(Source::Git { git, .. }), _) | (None, Some(Source::Git { git, .. }))
            if local_path(git).is_none() =>
        {
            ui::say(format_args!("Fetching the history of {git}"));
            git::fetch(clone.path(), git, "+refs/heads/*:refs/heads/*", "--filter=tree:0")?;
            clone.path().to_owned()
        }
        _ => {
            return Err(Error::input("the original's LLVM is on no git server")
                .hint("name a checkout that has both revisions with --source"));
        }
    };
    let find = |flag: &str, revision: &Line| {
        git::commit(&repository, revision).map_err(|_| {
            Error::input(format!("LLVM's history has no {revision}, the revision of {flag}"))
                .hint("give a commit's hash; a shallow clone needs `git fetch --unshallow`")
        })
    };
    let history =
        git::history(&repository, &find("--good", &arguments.good)?, &find("--bad", &bad)?);
    history.map_err(|error| error.hint("--good is the older revision, and --bad the newer"))
}

fn report(
    context: &Context,
    commits: &[(String, String)],
    Answer { suspects, trials }: Answer,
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
    text.extend(suspects.iter().map(|(id, subject)| format!("\n  {id} {}", ui::harmless(subject))));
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
