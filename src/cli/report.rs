//! `botyard report`

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::error::Result;
use crate::record::page::{self, Run};
use crate::record::{Record, junit};
use crate::store::replace_file;

#[derive(clap::Args)]
pub struct Arguments {
    /// Records, or folders with records in them
    #[arg(value_name = "RECORD", required = true)]
    records: Vec<String>,
    /// Write the page here [default with neither option: report.html]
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
    let paths =
        records.iter().map(|typed| context.records_at(typed)).collect::<Result<Vec<_>>>()?.concat();
    let [html, xml] = files.map(|file| file.map(|it| context.output_file(it, &paths)).transpose());
    let read =
        |path: &PathBuf| Ok((Record::read(path)?, path.canonicalize()?.display().to_string()));
    let (html, xml, runs) = (html?, xml?, paths.iter().map(read).collect::<Result<Vec<Run>>>()?);
    if let Some(path) = &html {
        replace_file(path, page::document(&runs).as_bytes())?;
    }
    if let Some(path) = &xml {
        replace_file(path, junit::document(runs.iter().map(|(record, _)| record)).as_bytes())?;
    }
    let lines =
        html.iter().chain(&xml).map(|path| format!("wrote {}\n", context.directory.shown(path)));
    context.output.report(
        &String::from_iter(lines),
        json!({"html": html, "junit": xml, "records": runs.len()}),
    )
}
