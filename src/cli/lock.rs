//! `botyard lock`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::Name;
use crate::error::{Fault, Result};
use crate::image::{Facts, ImageLocker, Lock, Policy, differences};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    image: Name,
    /// Update everything to its newest version, in place of keeping the locked versions
    #[arg(long)]
    update: bool,
    /// Only check the lock, and exit with status 1 if it is missing or stale
    #[arg(long, conflicts_with = "update")]
    check: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let directory = &context.directory;
    let image = directory.image(&arguments.image)?;
    let (fetcher, gpus) = (&context.fetcher()?, &context.host().await?.gpu_archs());
    let locking = ImageLocker {
        fetcher,
        directory,
        image: &image,
        host: context.arch().await?,
        link: context.link().await?,
        gpus,
    };
    let path = Lock::path(directory, &image, locking.host)?;
    if arguments.check {
        let survey = locking.lock_status().await?;
        let is_of_earlier_release = survey.lock_of_earlier_release().is_some();
        if is_of_earlier_release {
            ui::warn(format_args!(
                "the lock is of an image that an earlier botyard shipped; `botyard lock {}` locks the current image",
                image.name
            ));
        }
        let problem = survey.fresh_lock().err().filter(|_| !is_of_earlier_release);
        let changes = survey.changes().filter(|_| problem.is_some()).unwrap_or_default();
        let document = json!({"lock": path, "fresh": problem.is_none(), "changes": changes});
        let text = problem.clone().unwrap_or_else(|| format!("{} is fresh", survey.shown));
        let done = context.output.report(&text, document)?;
        return Ok(problem.map_or(done, |_| Fault::Work.into()));
    }
    let old = Lock::of(directory, &image, locking.host)?;
    let lock = locking.lock(if arguments.update { Policy::Update } else { Policy::Keep }).await?;
    let changes =
        old.map_or(Vec::new(), |old| differences(&Facts::of_lock(&old), &Facts::of_lock(&lock)));
    changes.iter().for_each(|change| ui::say(format_args!("  {change}")));
    if arguments.update && changes.is_empty() {
        ui::say("No package has changed");
    }
    let document = json!({"lock": path, "digest": lock.digest(), "packages": lock.packages.len(), "changes": changes});
    context.output.report(&directory.shown(&path), document)
}
