//! `botyard doctor`

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use console::style;
use futures_util::future::try_join_all;
use serde_json::json;

use super::Context;
use crate::config::{ConfigKind, Name};
use crate::doctor::{Finding, ObservedMachine, ObservedProfile, Verdict, examine};
use crate::error::{Fault, Result};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Check the host for these profiles [default: all that suit the host's GPUs and architecture]
    #[arg(value_name = "PROFILE")]
    profiles: Vec<Name>,
    /// Use this image in place of each profile's image
    #[arg(long, value_name = "NAME", requires = "profiles")]
    image: Option<Name>,
}

pub async fn run(context: &Context, Arguments { profiles, image }: Arguments) -> Result<ExitCode> {
    let (directory, are_chosen) = (&context.directory, !profiles.is_empty());
    let names: BTreeSet<Name> = match are_chosen {
        true => profiles.into_iter().collect(),
        false => directory.names(ConfigKind::Profile)?.into_keys().collect(),
    };
    let machine =
        ObservedMachine::observe(context.link().await?, context.host().await?, &context.home()?)
            .await?;
    let (mut bots, mut skipped) = (Vec::new(), BTreeMap::new());
    for name in &names {
        match directory.profile_and_image(name, image.as_ref()) {
            Ok((profile, image)) if are_chosen || machine.suits(&profile, &image) => {
                bots.push(ObservedProfile::observe(&machine, directory, profile, image));
            }
            Err(error) if are_chosen => return Err(error),
            Ok(_) => drop(skipped.insert(name, "it is for other hardware".to_owned())),
            Err(error) => drop(skipped.insert(name, error.to_string())),
        }
    }
    let bots = try_join_all(bots).await?;
    let machine = machine.without_unused_integrated_gpus(&bots);
    let findings = examine(&machine, &bots);

    let names: Vec<&Name> = bots.iter().map(|bot| &bot.name).collect();
    let count = |verdict| findings.iter().filter(|it| it.verdict == verdict).count();
    let (failures, warnings) = (count(Verdict::Failure), count(Verdict::Warning));
    let mut text = format!(
        "{}\n{} and {} for {}",
        findings.iter().map(|finding| show(finding, &names)).collect::<String>(),
        ui::count(failures, "failure"),
        ui::count(warnings, "warning"),
        if names.is_empty() { "the host".to_owned() } else { ui::list(&names) },
    );
    text.extend(skipped.iter().map(|(name, reason)| format!("\n{name} was not checked: {reason}")));
    let document = json!({"passed": failures == 0, "profiles": names, "skipped": skipped, "findings": findings});
    let done = context.output.report(&text, document)?;
    Ok(if failures == 0 { done } else { Fault::Environment.into() })
}

pub fn show(
    Finding { check, verdict, found, cure, subjects }: &Finding,
    profiles: &[&Name],
) -> String {
    let verdict = match verdict {
        Verdict::Ok => style("ok").green(),
        Verdict::Warning => style("warn").yellow().bold(),
        Verdict::Failure => style("FAIL").red().bold(),
    };
    let is_of_all = subjects.iter().map(|it| &**it).eq(profiles.iter().map(|it| &***it));
    let subjects = match &subjects[..] {
        [] => String::new(),
        _ if is_of_all => String::new(),
        [first, second, rest @ ..] if rest.len() > 1 => {
            format!(" ({first}, {second} and {} more)", rest.len())
        }
        few => format!(" ({})", ui::list(few)),
    };
    let mut lines = format!("{verdict:4}  {check:14}  {}{subjects}\n", ui::sanitize_line(found));
    lines.extend(cure.iter().map(|cure| format!("{:22}cure: {}\n", "", ui::sanitize_line(cure))));
    lines
}
