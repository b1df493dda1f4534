//! `botyard report`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::error::Result;
use crate::files::replace_file;
use crate::record::page::{self, RecordWithPath};
use crate::record::{Record, junit, runs_at};

#[derive(clap::Args)]
pub struct Arguments {
    /// Records, or folders with records in them
    #[arg(value_name = "RECORD", required = true)]
    records: Vec<String>,
    /// Write the HTML page to FILE [default with neither option: report.html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write JUnit XML here [default with neither option: junit.xml]
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub fn run(context: &Context, Arguments { records, html, junit }: Arguments) -> Result<ExitCode> {
    let files = match (html, junit) {
        (None, None) => [Some("report.html".into()), Some("junit.xml".into())],
        (html, junit) => [html, junit],
    };
    let (mut paths, mut unfinished) = (Vec::new(), Vec::new());
    for typed in &records {
        let runs = runs_at(&context.directory, typed)?;
        paths.extend(runs.records);
        unfinished.extend(runs.unfinished.iter().map(|folder| context.directory.shown(folder)));
    }
    let [html, xml] = files.map(|file| file.map(|it| context.output_file(it, &paths)).transpose());
    let (html, xml, runs) =
        (html?, xml?, paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?);
    if let Some(path) = &html {
        replace_file(path, page::document(&runs, &unfinished).as_bytes())?;
    }
    if let Some(path) = &xml {
        replace_file(
            path,
            junit::document(runs.iter().map(|(record, _)| record), &unfinished).as_bytes(),
        )?;
    }
    let written =
        html.iter().chain(&xml).map(|path| format!("wrote {}\n", context.directory.shown(path)));
    let lines = unfinished
        .iter()
        .map(|folder| format!("the worker in {folder} is unfinished\n"))
        .chain(written);
    let passed = unfinished.is_empty() && runs.iter().all(|(record, _)| record.passed);
    context.output.report(
        &String::from_iter(lines),
        json!({"html": html, "junit": xml, "records": runs.len(), "unfinished": unfinished, "passed": passed}),
    )
}

/// Reads a record and judges its tests again, because an earlier release of botyard could record
/// `passed` despite a failed test.
fn read(path: &Path) -> Result<RecordWithPath> {
    let mut record = Record::read(path)?;
    record.judge_tests();
    Ok((record, path.canonicalize()?.display().to_string()))
}
