//! `botyard script`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use super::job::ProfileArguments;
use crate::error::Result;
use crate::pipeline::Script;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    variant: ProfileArguments,
}

pub fn run(Context { directory, output, .. }: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (profile, image) = arguments.variant.load(directory)?;
    let script = Script::of(directory, &profile, &image)?;
    let steps: Vec<&str> = script.steps.iter().map(|step| &*step.name).collect();
    output.file(&script.text, json!({"script": script.text, "steps": steps}))
}
