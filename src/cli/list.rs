//! `botyard list`

use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::Context;
use super::output::{cell, table};
use crate::config::{ConfigKind, Directory, Name, Origin};
use crate::error::Result;

#[derive(Serialize)]
struct Listed {
    name: Name,
    origin: Origin,
    description: Option<String>,
    /// The error from loading the file. A broken file is listed, so that it does not hide the other files.
    problem: Option<String>,
}

pub fn run(Context { directory, output, .. }: &Context) -> Result<ExitCode> {
    let (images, profiles) =
        (all(directory, ConfigKind::Image)?, all(directory, ConfigKind::Profile)?);
    let row = |listed: &Listed| {
        let problem = listed.problem.as_ref().map(|problem| format!("(broken: {problem})"));
        [
            listed.name.to_string(),
            listed.origin.to_string(),
            cell(problem.or(listed.description.clone())),
        ]
    };
    let text = [("IMAGE", &images), ("PROFILE", &profiles)]
        .map(|(kind, all)| table([kind, "FROM", "DESCRIPTION"], all.iter().map(row)));
    output.report(&text.join("\n\n"), json!({"images": images, "profiles": profiles}))
}

fn all(directory: &Directory, kind: ConfigKind) -> Result<Vec<Listed>> {
    let list = |(name, origin)| {
        let description = match kind {
            ConfigKind::Image => directory.image(&name).map(|image| image.value.description),
            ConfigKind::Profile => {
                directory.profile(&name).map(|profile| profile.value.description)
            }
        };
        let problem = description.as_ref().err().map(ToString::to_string);
        Listed {
            name,
            origin,
            description: description.ok().filter(|text| !text.is_empty()),
            problem,
        }
    };
    Ok(directory.names(kind)?.into_iter().map(list).collect())
}
