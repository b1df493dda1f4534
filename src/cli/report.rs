//! `botyard report`

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use walkdir::WalkDir;

use super::Context;
use crate::config::Directory;
use crate::error::{Error, Result};
use crate::record::page::{self, Run};
use crate::record::{Record, junit};
use crate::store::replace_file;

#[derive(clap::Args)]
pub struct Arguments {
    /// Records, or folders with records in them
    #[arg(value_name = "RECORD", required = true)]
    records: Vec<PathBuf>,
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
    let [html, xml] = files.map(|file| file.map(|it| context.output_file(it)).transpose());
    let (html, xml, runs) = (html?, xml?, read(&context.directory, &records)?);
    if let Some(path) = &html {
        replace_file(path, page::document(&runs).as_bytes())?;
    }
    if let Some(path) = &xml {
        replace_file(path, junit::document(runs.iter().map(|(record, _)| record))?.as_bytes())?;
    }
    let lines =
        html.iter().chain(&xml).map(|path| format!("wrote {}\n", context.directory.shown(path)));
    context.output.report(
        &String::from_iter(lines),
        json!({"html": html, "junit": xml, "records": runs.len()}),
    )
}

fn read(directory: &Directory, paths: &[PathBuf]) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for path in paths {
        let before = runs.len();
        for found in WalkDir::new(directory.root.join(path)).sort_by_file_name() {
            let found = found.map_err(Error::input)?;
            if found.path().is_file() && (found.depth() == 0 || found.file_name() == "record.json")
            {
                runs.push((Record::read(found.path())?, directory.shown(found.path())));
            }
        }
        if runs.len() == before {
            return Err(Error::input(format!("there is no record.json in {}", path.display())));
        }
    }
    Ok(runs)
}
