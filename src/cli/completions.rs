//! `botyard completions`

use std::process::ExitCode;

use clap_complete::Shell;
use serde_json::json;

use super::Context;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(
    context: &Context,
    Arguments { shell }: Arguments,
    mut command: clap::Command,
) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "botyard", &mut script);
    let text = String::from_utf8_lossy(&script);
    context.output.report(&text, json!({"text": text}))
}
