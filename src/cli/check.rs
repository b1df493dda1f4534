//! `botyard check`

use std::process::ExitCode;

use serde_json::json;

use super::Context;
use crate::config::{ConfigKind, LAB_FILE};
use crate::error::{Error, Fault, Result};
use crate::{check, ui};

pub fn run(Context { directory, output, .. }: &Context) -> Result<ExitCode> {
    let (images, profiles) =
        (directory.names(ConfigKind::Image)?, directory.names(ConfigKind::Profile)?);
    let problems = check::problems(directory)?;
    problems.iter().for_each(|problem| ui::say(format_args!("{}\n", problem.report())));

    let counts = [ui::count(images.len(), "image"), ui::count(profiles.len(), "profile")];
    let checked =
        ui::list(counts.into_iter().chain(directory.has_lab().then(|| LAB_FILE.to_owned())));
    let text = format!("{} in {checked}", ui::count(problems.len(), "problem"));
    let done = output.report(
        &text,
        json!({"problems": problems.iter().map(Error::to_json).collect::<Vec<_>>()}),
    )?;
    Ok(if problems.is_empty() { done } else { Fault::Input.into() })
}
