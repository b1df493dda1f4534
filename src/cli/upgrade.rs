//! `botyard upgrade`

use std::process::ExitCode;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Context, doctor, rollout};
use crate::config::{Line, Name, SdkEdit, SdkKind, SdkVersion, Timeout};
use crate::doctor::{Machine, upgrade};
use crate::error::{Error, Fault, Result};
use crate::fleet::rollout::{Ending, Gate, Pace, Proposal, Request};
use crate::fleet::{Goal, Purpose};
use crate::image::{Built, Facts, differences};
use crate::run::Session;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// With no version, its image's file is rolled out as it is
    profile: Name,
    /// Put this ROCm in place of the image's default one
    #[arg(long, value_name = "VERSION", group = "sdk")]
    rocm: Option<SdkVersion>,
    /// Put this CUDA in place of the image's default one
    #[arg(long, value_name = "VERSION", group = "sdk")]
    cuda: Option<SdkVersion>,
    /// Put it in place of this version
    #[arg(long, value_name = "VERSION", group = "how", requires = "sdk")]
    replace: Option<SdkVersion>,
    /// Add it beside the others
    #[arg(long, group = "how", requires = "sdk")]
    add: bool,
    /// Remove it
    #[arg(long, group = "how", requires = "sdk")]
    remove: bool,
    /// Where it comes from, if not from where the old one did
    #[arg(
        long,
        value_name = "PATH|URL|debian:RELEASE",
        requires = "sdk",
        conflicts_with = "remove"
    )]
    from: Option<Line>,
    /// What the canary must pass [default: smoke]
    #[arg(long, value_name = "smoke|pipeline|SCRIPT")]
    gate: Option<Line>,
    /// The revision of LLVM for `--gate pipeline`
    #[arg(long, requires = "gate")]
    revision: Option<Line>,
    /// Run the gate again up to this often, to tell a flake from a regression
    #[arg(long, value_name = "TIMES", default_value = "2")]
    repeat: usize,
    /// How long each new worker must stay attached before the next is touched [default: 1m]
    #[arg(long, value_name = "TIME")]
    healthy_for: Option<Timeout>,
    /// Stop once the canaries have the new image
    #[arg(long)]
    pause: bool,
    #[command(flatten)]
    manner: rollout::Manner,
}

impl Arguments {
    fn request(&self) -> Result<Request> {
        let sdks = [(SdkKind::Rocm, &self.rocm), (SdkKind::Cuda, &self.cuda)];
        let edit =
            sdks.into_iter().find(|(_, version)| version.is_some()).map(|(kind, version)| {
                let (old, new) = if self.remove {
                    (version.clone(), None)
                } else {
                    (self.replace.clone(), version.clone())
                };
                SdkEdit { kind, old, new, source: self.from.clone(), family: None }
            });
        let gate = match (
            self.gate.as_ref().map(|word| (word, &*word.to_lowercase() == "pipeline")),
            self.revision.clone(),
        ) {
            (Some((_, true)), revision) => Some(Gate::Pipeline { revision }),
            (_, Some(_)) => return Err(Error::input("--revision goes with `--gate pipeline`")),
            (Some((word, _)), _) if word.eq_ignore_ascii_case("smoke") => Some(Gate::Smoke),
            (path, _) => path.map(|(path, _)| Gate::Script { path: path.clone() }),
        };
        let replaces_default = !(self.add || self.remove || self.replace.is_some());
        Ok(Request {
            profile: self.profile.clone(),
            edit,
            replaces_default,
            gate,
            healthy_for: self.healthy_for,
        })
    }
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (request, site, fetcher) =
        (arguments.request()?, context.site().await?, context.fetcher()?);
    let session =
        Session::begin(&context.records()?, &arguments.profile.with_prefix("upgrade-"), false)?;
    let upgrade = async {
        let goals =
            session.unless_interrupted(context.goals(&site, &fetcher, Purpose::Compare)).await?;
        let proposal = session.unless_interrupted(site.propose_upgrade(&goals, request)).await?;
        let (text, mut document) = examine(context, &proposal).await?;
        if proposal.rollout.members.is_empty() {
            document["ending"] = "unchanged".into();
            return context.report_on(
                &site,
                &format!("nothing to upgrade: the workers have {}", proposal.rollout.to),
                document,
            );
        } else if arguments.manner.dry_run {
            document["dry_run"] = true.into();
            return context.report_on(&site, &text, document);
        }

        ui::say(text + "\n");
        let Arguments { repeat, pause, .. } = arguments;
        let pace = Pace { repeat, pauses: pause, ..arguments.manner.pace() };
        let entry = proposal.carry_out(pace, session).await?;
        let done = rollout::report(context, &site, entry.as_ref(), document)?;
        Ok(if entry.is_some_and(|it| it.ending == Ending::Reverted) {
            Fault::Work.into()
        } else {
            done
        })
    };
    if arguments.manner.dry_run { upgrade.await } else { site.alone(upgrade).await }
}

/// The plan, with what changes in the image and what `doctor` says of that.
async fn examine(context: &Context, proposal: &Proposal<'_>) -> Result<(String, Value)> {
    let Proposal { from, to: Some((image, to)), goals, .. } = proposal else {
        return Ok(rollout::plan(proposal, ""));
    };
    let changes = differences(&Facts::of_lock(from), &Facts::of_lock(to));
    let mut details: String = changes.iter().map(|change| format!("  {change}\n")).collect();
    let check = async |goal @ Goal { fleet, host, .. }: &Goal<'_>| {
        let machine = Machine::observe(&fleet.engine.link, host.clone(), &context.home()?).await?;
        if fleet.engine.image(&Built::planned(&image.name, to).tag).await?.is_none() {
            upgrade::require_room(&machine, from, to)
                .map_err(|it| if goals.len() > 1 { it.on(fleet.host) } else { it })?;
        }
        let profiles = goal.profiles_with(&image.name);
        let findings = upgrade::support(&machine, &profiles, image);
        let names = Vec::from_iter(profiles.iter().map(|profile| &profile.name));
        let heading =
            (goals.len() > 1 && !findings.is_empty()).then(|| format!("{}:\n", fleet.host));
        let lines =
            heading.into_iter().chain(findings.iter().map(|finding| doctor::show(finding, &names)));
        Ok::<_, Error>((String::from_iter(lines), findings))
    };
    let mut findings = Vec::new();
    for (lines, found) in try_join_all(goals.iter().map(|goal| check(goal))).await? {
        details += &lines;
        findings.extend(found);
    }
    let (text, mut document) = rollout::plan(proposal, &details);
    (document["changes"], document["findings"]) = (json!(changes), json!(findings));
    Ok((text, document))
}
