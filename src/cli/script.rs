//! `botyard script`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::Name;
use crate::error::Result;
use crate::pipeline::Script;

#[derive(clap::Args)]
pub struct Arguments {
    profile: Name,
}

pub fn run(Context { directory, output, .. }: &Context, arguments: Arguments) -> Result<ExitCode> {
    let script = Script::of(directory, &directory.profile(&arguments.profile)?)?;
    let steps: Vec<&str> = script.steps.iter().map(|step| &*step.name).collect();
    output.report(&script.text, json!({"script": script.text, "steps": steps}))
}
