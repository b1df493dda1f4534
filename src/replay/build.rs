//! A build on a master, as a case. Each step's log begins with the worker's variables, among which a
//! botyard worker has the digests of what it ran. Any other worker is guessed at.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::log::StepLog;
use super::master::{Log, Master};
use super::{Case, Original};
use crate::apt::Apt;
use crate::config::{
    Arch, Directory, GPU_ARCH, LLVM, Name, Noun, Profile, ScriptFile, Setting, Source, web_url,
};
use crate::error::{Doing, Error, Result};
use crate::image::{Facts, Lock, Locking, Policy};
use crate::pipeline::Script;
use crate::record::Revision;
use crate::run::deployed::{self, DeployedProfile};
use crate::store::{Digest, join_url};
use crate::{format, ui};

/// Buildbot's results FAILURE and EXCEPTION.
const RED: [u8; 2] = [2, 4];
const HEADER_LINES: u64 = 300;
/// Of a longer log, the end is read.
const MOST_LINES: u64 = 1_000_000;

#[derive(Clone, Default, Serialize)]
pub struct Build {
    pub builder: String,
    pub number: u64,
    pub revision: Option<String>,
    pub worker: String,
    /// The worker's description of itself, as it is now.
    pub host: String,
    pub failed: Vec<FailedStep>,
    /// Nothing says what the build ran in.
    pub is_guess: bool,
}

#[derive(Clone, Serialize)]
pub struct FailedStep {
    pub name: String,
    pub command: Option<String>,
}

#[derive(Deserialize)]
struct Step {
    stepid: u64,
    name: String,
    results: Option<u8>,
}

/// What a build's steps have said.
#[derive(Default)]
struct Evidence {
    variables: BTreeMap<String, String>,
    commits: BTreeMap<String, String>,
    original: Original,
}

pub struct Lookup<'a> {
    pub apt: &'a Apt,
    pub directory: &'a Directory,
    /// In place of what the build ran.
    pub profile: Option<Name>,
    /// A URL or a directory, in place of the one that the worker gave.
    pub deployed: Option<String>,
}

impl Lookup<'_> {
    pub async fn case(&self, page: &Url) -> Result<Case> {
        let (master, path) = Master::of_page(&self.apt.downloader, page)?;
        let (mut build, id) = read_build(&master, &path).await?;
        let mut evidence = read_steps(&master, id, &mut build).await?;
        let digest =
            |name: &str| evidence.variables.get(name).and_then(|it| it.parse::<Digest>().ok());
        let mut case = match (digest("BOTYARD_LOCK"), digest("BOTYARD_PROFILE"), &self.profile) {
            (Some(lock), Some(profile), None) => {
                let site = self.deployed.as_ref().or(evidence.variables.get("BOTYARD_DEPLOYED"));
                Case {
                    image: digest("BOTYARD_IMAGE"),
                    ..self.as_deployed(site, lock, profile).await?
                }
            }
            _ => {
                build.is_guess = true;
                self.guess(&build.builder).await?
            }
        };
        evidence.commits.extend(
            build
                .revision
                .iter()
                .map(|it| (LLVM.to_owned(), it.clone()))
                .filter(|(_, revision)| super::supply::is_commit(revision)),
        );
        evidence.apply(&mut case, build)?;
        Ok(case)
    }

    async fn as_deployed(
        &self,
        site: Option<&String>,
        lock: Digest,
        profile: Digest,
    ) -> Result<Case> {
        let (lock_file, profile_file) =
            (deployed::lock_file(lock), deployed::profile_file(profile));
        let (lock_text, json) =
            tokio::try_join!(self.fetch(site, &lock_file), self.fetch(site, &profile_file))?;
        let found = Lock::parse(&String::from_utf8_lossy(&lock_text), &lock_file)?;
        for (file, is_right) in [
            (lock_file, found.digest() == lock),
            (profile_file.clone(), Digest::of(&json) == profile),
        ] {
            if !is_right {
                return Err(Error::input(format!("the deployed {file} does not match its digest")));
            }
        }
        let read = format::parse(&json, DeployedProfile::VERSION);
        let DeployedProfile { name, profile, script, .. } =
            read.doing(format_args!("read {profile_file}"))?;
        Ok(Case::of_files(name, profile, script, found))
    }

    /// A directory is read only if the user has named it, or is in it.
    async fn fetch(&self, site: Option<&String>, file: &str) -> Result<Vec<u8>> {
        let folder = self.deployed.as_deref().unwrap_or(deployed::FOLDER);
        if let Ok(bytes) = std::fs::read(self.directory.root.join(folder).join(file)) {
            return Ok(bytes);
        }
        let hint = "name a copy of the lab's deployed/ with --deployed, or guess with --profile";
        let Some(url) = site.and_then(|site| web_url(site).ok()).map(|url| join_url(&url, file))
        else {
            return Err(Error::input(format!(
                "the build ran with {file}, and its lab does not say where that is"
            ))
            .hint(hint));
        };
        let bytes = self.apt.downloader.read_current(&url).await.map_err(|it| it.hint(hint))?;
        bytes.ok_or_else(|| Error::environment(format!("the lab no longer has {url}")).hint(hint))
    }

    async fn guess(&self, builder: &str) -> Result<Case> {
        let Self { apt, directory, .. } = *self;
        let name = self.profile.clone().unwrap_or_else(|| nearest(builder));
        let profile = directory.profile(&name)?;
        let image = &directory.image_of(&profile)?;
        let script = Script::of(directory, &profile, image)?;
        let lock =
            Locking { apt, directory, image, host: Arch::local()? }.lock(Policy::Preview).await?;
        Ok(Case::of_files(name, profile.value, script.text, lock))
    }
}

impl Case {
    fn of_files(name: Name, profile: Profile, script: String, lock: Lock) -> Self {
        let (last_step, image, sources, gpu_arch, share, original) = Default::default();
        let (is_shared_build, is_offline, script) = (false, false, Some(script));
        let mut case = Self {
            name,
            profile,
            script,
            last_step,
            is_shared_build,
            lock,
            image,
            sources,
            gpu_arch,
            share,
            is_offline,
            original,
        };
        case.settle();
        case
    }
}

/// The shipped profile whose name has most in common with a builder's. Its first word must be there.
fn nearest(builder: &str) -> Name {
    let builder = builder.to_lowercase();
    let has = |word: &&str| builder.split(|c: char| !c.is_alphanumeric()).any(|it| it == *word);
    let bots = Noun::Profile
        .shipped()
        .map(|(name, _)| name)
        .filter(|it| !["quick", "llvm-debian"].contains(&&**it));
    let likeness = |name: &Name| {
        let (found, missing): (Vec<_>, Vec<_>) = name.split('-').partition(has);
        (std::cmp::Reverse(found.len()), missing.len(), name.clone())
    };
    let best = bots.filter(|name| name.split('-').take(1).any(|it| has(&it))).min_by_key(likeness);
    best.unwrap_or_else(|| LLVM.parse().expect("it is a name"))
}

/// With the build's id.
async fn read_build(master: &Master<'_>, path: &str) -> Result<(Build, u64)> {
    let found: Value = master.one(path, "builds", "property=*").await?;
    let builder: Value =
        master.one(&format!("builders/{}", found["builderid"]), "builders", "").await?;
    let worker: Value =
        master.one(&format!("workers/{}", found["workerid"]), "workers", "").await?;
    let text = |value: &Value| value.as_str().map(str::to_owned).filter(|it| !it.is_empty());
    let revision =
        ["got_revision", "revision"].iter().find_map(|it| text(&found["properties"][it][0]));
    let build = Build {
        builder: text(&builder["name"]).unwrap_or_default(),
        number: found["number"].as_u64().unwrap_or_default(),
        revision,
        worker: text(&worker["name"]).unwrap_or_default(),
        host: text(&worker["workerinfo"]["host"]).unwrap_or_default(),
        ..Build::default()
    };
    Ok((build, found["buildid"].as_u64().unwrap_or_default()))
}

/// Reads the failed steps' logs, and the others' headers until one has had variables.
async fn read_steps(master: &Master<'_>, id: u64, build: &mut Build) -> Result<Evidence> {
    let _bar = ui::bar("Reading the build's logs {elapsed}");
    let mut evidence = Evidence::default();
    for step in master.all::<Step>(&format!("builds/{id}/steps"), "steps").await? {
        let has_failed = step.results.is_some_and(|result| RED.contains(&result));
        if !has_failed && !evidence.variables.is_empty() {
            continue;
        }
        let mut said = StepLog::new();
        for log in
            master.all::<Log>(&format!("steps/{}/logs", step.stepid), "logs").await?.iter().take(1)
        {
            let rest = HEADER_LINES.max(log.num_lines.saturating_sub(MOST_LINES))..log.num_lines;
            for lines in [0..HEADER_LINES].into_iter().chain(has_failed.then_some(rest)) {
                master.read(log, lines, |is_header, line| said.add(is_header, line)).await?;
            }
        }
        evidence.variables.append(&mut said.variables);
        evidence.commits.append(&mut said.commits);
        if has_failed {
            build.failed.push(FailedStep { name: step.name, command: said.command.take() });
            evidence.original.failed_tests.append(&mut said.failed_tests);
            evidence.original.failed_steps.extend(said.failed_steps());
        }
    }
    Ok(evidence)
}

impl Evidence {
    fn apply(self, case: &mut Case, build: Build) -> Result<()> {
        let Self { variables, commits, mut original } = self;
        for (name, Revision { source, commit, .. }) in &mut case.sources {
            let Source::Git { revision, .. } = source else { continue };
            *commit = commits.get(&**name).cloned();
            if let (Some(wanted), LLVM) = (&build.revision, &**name) {
                *revision = wanted.parse().map_err(Error::input)?;
            }
        }
        if matches!(case.profile.script, Some(ScriptFile::Own(_))) {
            for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("BUILDBOT_"))
            {
                case.profile.env.insert(
                    name.parse().map_err(Error::input)?,
                    Setting::Text(value.replace('\0', "")),
                );
            }
        } else if build.failed.iter().any(|it| it.command.as_deref() != Some(crate::worker::SCRIPT))
        {
            // The master's own steps are not the profile's.
            original.failed_tests.iter_mut().for_each(|test| test.step.clear());
            original.failed_steps = build.failed.iter().map(|step| step.name.clone()).collect();
        }
        case.gpu_arch = variables.get(GPU_ARCH).and_then(|arch| arch.parse().ok());

        let kernel = build.host.split_once(": Linux ").and_then(|(_, rest)| rest.split(' ').next());
        let known = json!({"device": {"arch": case.gpu_arch}, "host": {"kernel": kernel}, "jobs": variables.get("BOTYARD_JOBS")});
        let mut conditions = Facts::default();
        conditions.add_values("", &known);
        case.original = Original { conditions, build: Some(build), ..original };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn upstreams_builders_get_their_own_profiles() {
        for (builder, profile) in [
            ("clang-hip-vega20", "hip"),
            ("clang-cuda-t4", "cuda"),
            ("openmp-offload-amdgpu-runtime", "openmp-amdgpu"),
            ("openmp-offload-libc-amdgpu-runtime", "libc-amdgpu"),
            ("openmp-offload-cuda-project", "openmp-cuda-project"),
            ("clang-armv7-vfpv3-2stage", "armv7-2stage"),
            ("clang-armv8-quick", "armv8-quick"),
            ("clang-aarch64-quick", "llvm"),
        ] {
            assert_eq!(&*super::nearest(builder), profile);
        }
    }
}
