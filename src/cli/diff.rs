//! `botyard diff`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::error::{Doing, Error, Result};
use crate::files;
use crate::image::{Facts, Lock, differences, facts_of_archive};
use crate::record::{Comparison, Record};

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

#[derive(PartialEq)]
enum Kind {
    Lock,
    Image,
}

pub async fn run(context: &Context, Arguments { old, new }: Arguments) -> Result<ExitCode> {
    let is_record = |word: &String| {
        word.to_lowercase().ends_with(".json")
            || context.directory.root.join(word).is_dir() && context.records_at(word).is_ok()
    };
    if is_record(&old) || is_record(&new) {
        let read = |word| Record::read(&context.record_at(word)?);
        return of_records(context, &read(&old)?, &read(&new)?);
    }
    let ((old_kind, old), (new_kind, new)) =
        (read(context, &old).await?, read(context, &new).await?);
    if old_kind != new_kind {
        return Err(Error::input("a lock cannot be compared with an image")
            .hint("a name stands for its lock; `botyard build NAME` prints the image's tag"));
    }
    let changes = differences(&old, &new);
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

async fn read(context: &Context, word: &str) -> Result<(Kind, Facts)> {
    let path = context.directory.root.join(word);
    let reading = format_args!("read {word}");
    if word.ends_with(".tar") {
        let archive = files::open(&path, u64::MAX).map_err(Error::input).doing(reading)?;
        return Ok((Kind::Image, facts_of_archive(&archive).doing(reading)?));
    }
    if !path.exists() && word.contains(':') {
        let (engine, mut archive) = (context.engine().await?, context.store()?.scratch()?);
        if engine.image(word).await?.is_none() {
            return Err(Error::input(format!("the engine has no image {word}")));
        }
        engine.save(word, &mut archive).await?;
        return Ok((Kind::Image, facts_of_archive(&archive).doing(reading)?));
    }
    if word.to_lowercase().ends_with(".toml") {
        return Err(Error::input(format!("{word} is an image's file, and not its lock"))
            .hint("give the image's name, or the .lock beside it"));
    }
    let lock = match word.parse() {
        Ok(name) if !path.is_file() => Lock::of(&context.directory, &name)?,
        _ => Lock::read(&path, word)?,
    };
    let absent = || {
        Error::input(format!("`{word}` is neither a file nor an image that has a lock"))
            .hint("`botyard lock IMAGE` writes one")
    };
    Ok((Kind::Lock, Facts::of_lock(&lock.ok_or_else(absent)?)))
}
