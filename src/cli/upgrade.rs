//! `botyard upgrade`

use std::process::ExitCode;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{Context, doctor, rollout};
use crate::config::{Name, SdkEdit, SdkKind, SdkVersion, SingleLine, Timeout};
use crate::doctor::{ObservedMachine, upgrade};
use crate::error::{Error, Fault, Result};
use crate::fleet::rollout::{
    Gate, Proposal, Rollout, RolloutOptions, RolloutResult, RolloutScope, UpgradeRequest,
};
use crate::fleet::{DesiredHost, Fleet, LoadMode};
use crate::image::{Built, Facts, differences};
use crate::run::Session;
use crate::{logging, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// Every worker that has this profile's image is upgraded; with no version, to the image's file as it is
    profile: Name,
    /// Put this ROCm in place of the image's default one
    #[arg(long, value_name = "VERSION", group = "sdk")]
    rocm: Option<SdkVersion>,
    /// Put this CUDA in place of the image's default one
    #[arg(long, value_name = "VERSION", group = "sdk")]
    cuda: Option<SdkVersion>,
    /// Replace this version instead of the default one
    #[arg(long, value_name = "VERSION", group = "how", requires = "sdk")]
    replace: Option<SdkVersion>,
    /// Add the version beside the others
    #[arg(long, group = "how", requires = "sdk")]
    add: bool,
    /// Remove the version
    #[arg(long, group = "how", requires = "sdk")]
    remove: bool,
    /// Where the new version comes from [default: the old version's source]
    #[arg(
        long,
        value_name = "PATH|URL|debian:RELEASE",
        requires = "sdk",
        conflicts_with = "remove"
    )]
    from: Option<SingleLine>,
    /// Also take the newest version of every package, as `lock --update` does
    #[arg(long)]
    update: bool,
    /// Run the gate on this worker; may be repeated [default: one worker for each profile and GPU architecture]
    #[arg(long, value_name = "WORKER")]
    canary: Vec<String>,
    /// The test that the new image must pass [default: smoke]
    #[arg(long, value_name = "smoke|pipeline|SCRIPT")]
    gate: Option<SingleLine>,
    /// The revision of LLVM for `--gate pipeline`
    #[arg(long, requires = "gate")]
    revision: Option<SingleLine>,
    /// Repeat the gate up to this many times; a test must pass in most attempts
    #[arg(long, value_name = "TIMES", default_value = "2")]
    repeat: usize,
    /// How long each new worker must stay attached before the next worker moves [default: 1m]
    #[arg(long, value_name = "TIME")]
    healthy_for: Option<Timeout>,
    /// Stop once the canaries have the new image
    #[arg(long)]
    pause: bool,
    #[command(flatten)]
    rollout: rollout::RolloutArgs,
}

impl Arguments {
    fn request(&self) -> Result<UpgradeRequest> {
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
        Ok(UpgradeRequest {
            profile: self.profile.clone(),
            edit,
            replaces_default,
            updates_packages: self.update,
            canaries: self.canary.clone(),
            gate,
            healthy_for: self.healthy_for,
        })
    }
}

/// Runs one rollout for each CPU architecture of the hosts, in turn. Stops when a rollout pauses or
/// fails.
pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (mut request, fleet, fetcher) =
        (arguments.request()?, context.fleet().await?, context.fetcher()?);
    let begin = async || {
        let session =
            Session::begin(&context.records()?, &arguments.profile.with_prefix("upgrade-"), false)?;
        let hosts = session
            .unless_interrupted(fleet.load(context.lab_inputs(&fetcher), LoadMode::Compare))
            .await?;
        Ok::<_, Error>((session, hosts))
    };
    let (session, hosts) = begin().await?;
    let scopes = session.unless_interrupted(RolloutScope::all(&hosts, &arguments.profile)).await?;
    let (mut loaded, mut texts, mut documents) = (Some((session, hosts)), Vec::new(), Vec::new());
    for scope in scopes {
        let (session, hosts) = match loaded.take() {
            Some(first) => first,
            None => begin().await?,
        };
        let hosts = scope.select(hosts);
        let own = request.without_other_hosts_canaries(&fleet, &hosts);
        let outcome = Box::pin(upgrade(context, &arguments, &fleet, &hosts, own, session)).await;
        let (text, mut document, rollout) =
            outcome.inspect_err(|_| texts.iter().for_each(ui::say))?;
        texts.push(scope.arch.map_or(text.clone(), |arch| format!("On the {arch} hosts:\n{text}")));
        document["arch"] = json!(scope.arch);
        let ending = document["ending"].as_str().unwrap_or_default().to_owned();
        documents.push(document);
        match &*ending {
            "upgraded" => request.repeat(rollout),
            "paused" | "reverted" => break,
            _ => {}
        }
    }
    let mut document = documents.pop().expect("there is at least one architecture");
    let was_reverted = document["ending"] == json!(RolloutResult::Reverted);
    document["earlier"] = documents.into();
    let done = context.report_on(&fleet, &texts.join("\n\n"), document)?;
    Ok(if was_reverted { Fault::Work.into() } else { done })
}

/// Runs one rollout, and returns its report as text and as JSON, with the rollout as it was proposed.
async fn upgrade<'a>(
    context: &Context,
    arguments: &Arguments,
    fleet: &'a Fleet,
    hosts: &'a [DesiredHost<'a>],
    request: UpgradeRequest,
    session: Session,
) -> Result<(String, Value, Rollout)> {
    let proposal = session.unless_interrupted(fleet.propose_upgrade(hosts, request)).await?;
    let (text, mut document) = session.unless_interrupted(describe(context, &proposal)).await?;
    let rollout = proposal.rollout.clone();
    if rollout.members.is_empty() {
        document["ending"] = "unchanged".into();
        return Ok((
            format!("nothing to upgrade: the workers have {}", rollout.to),
            document,
            rollout,
        ));
    } else if arguments.rollout.dry_run {
        document["dry_run"] = true.into();
        return Ok((text, document, rollout));
    }

    let log = session.folder().join("upgrade.log");
    logging::keep_in(&log)?;
    ui::say(text + "\n");
    let &Arguments { repeat, pause, .. } = arguments;
    let options =
        RolloutOptions { repeat, pauses_after_canaries: pause, ..arguments.rollout.options() };
    let entry = proposal.run(options, session).await?;
    let (text, document) = rollout::report(entry.as_ref(), &log, document);
    Ok((text, document, rollout))
}

/// Describes the plan, the image's changes, and what `doctor` finds about the new image.
async fn describe(context: &Context, proposal: &Proposal<'_>) -> Result<(String, Value)> {
    let Proposal { from, to: Some((image, to)), hosts, .. } = proposal else {
        return Ok(rollout::plan(proposal, ""));
    };
    let changes = differences(&Facts::of_lock(from), &Facts::of_lock(to));
    let mut details: String = changes.iter().map(|change| format!("  {change}\n")).collect();
    let check = async |desired @ DesiredHost { connection, inventory, .. }: &DesiredHost<'_>| {
        let machine =
            ObservedMachine::observe(&connection.engine.link, inventory.clone(), &context.home()?)
                .await?;
        if connection.engine.image(&Built::planned(&image.name, to).tag).await?.is_none() {
            upgrade::require_disk_space(&machine, from, to).map_err(|error| {
                if hosts.len() > 1 { error.on(connection.address) } else { error }
            })?;
        }
        let profiles = desired.profiles_with(&image.name);
        let findings = upgrade::support(&machine, &profiles, image);
        let names = Vec::from_iter(profiles.iter().map(|profile| &profile.name));
        let heading =
            (hosts.len() > 1 && !findings.is_empty()).then(|| format!("{}:\n", connection.address));
        let lines =
            heading.into_iter().chain(findings.iter().map(|finding| doctor::show(finding, &names)));
        Ok::<_, Error>((String::from_iter(lines), findings))
    };
    let mut findings = Vec::new();
    for (lines, found) in try_join_all(hosts.iter().map(|host| check(host))).await? {
        details += &lines;
        findings.extend(found);
    }
    let (text, mut document) = rollout::plan(proposal, &details);
    (document["changes"], document["findings"]) = (json!(changes), json!(findings));
    Ok((text, document))
}
