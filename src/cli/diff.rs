//! `botyard diff`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::diff::{compare_locks_or_images, is_record};
use crate::error::Result;
use crate::image::differences;
use crate::record::{Comparison, Record, record_at};

#[derive(clap::Args)]
pub struct Arguments {
    /// A record.json, a lock file, an image's name (for its lock), an archive NAME.tar, or a tag in
    /// the engine
    #[arg(value_name = "A")]
    old: String,
    /// The record, lock or image to compare with A
    #[arg(value_name = "B")]
    new: String,
}

pub async fn run(context: &Context, Arguments { old, new }: Arguments) -> Result<ExitCode> {
    let directory = &context.directory;
    if is_record(directory, &old) || is_record(directory, &new) {
        let read = |word| Record::read(&record_at(directory, word)?);
        return of_records(context, &read(&old)?, &read(&new)?);
    }
    let connect = async || Ok((context.engine().await?, context.store()?));
    let changes = compare_locks_or_images(directory, &old, &new, connect).await?;
    context
        .output
        .report(&text(changes.iter().map(ToString::to_string)), json!({"changes": changes}))
}

fn of_records(context: &Context, old: &Record, new: &Record) -> Result<ExitCode> {
    let (changes, tests) = (differences(&old.facts(), &new.facts()), Comparison::new(old, new));
    let lines = changes.iter().map(ToString::to_string).chain(tests.lines());
    context.output.report(&text(lines), json!({"changes": changes, "tests": tests}))
}

fn text(lines: impl Iterator<Item = String>) -> String {
    let lines = Vec::from_iter(lines);
    if lines.is_empty() { "no difference".to_owned() } else { lines.join("\n") }
}
