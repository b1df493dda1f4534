//! `botyard init`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::error::Result;
use crate::fleet::starter;
use crate::init::{StarterFiles, write_starter_files};

pub async fn run(context @ Context { directory, output, .. }: &Context) -> Result<ExitCode> {
    let (host, arch) = tokio::try_join!(context.host(), context.arch())?;
    let lab = starter::lab_file(&directory.lab_name(), &host, arch, context.address.as_ref());
    let StarterFiles { written, kept } = write_starter_files(directory, &lab)?;
    let lines = written
        .iter()
        .map(|path| format!("wrote {path}\n"))
        .chain(kept.iter().map(|path| format!("kept  {path}\n")));
    output.report(&lines.collect::<String>(), json!({"written": written, "kept": kept}))
}
