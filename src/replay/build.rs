//! Turns a build on a Buildbot master into a case. Each step's log begins with the worker's
//! variables, and a botyard worker's variables include the digests of its lock and profile. For any
//! other worker, botyard guesses the profile.

use std::io::ErrorKind;

use url::Url;

use super::build_logs::{read_build, read_steps};
use super::master::MasterApi;
use super::{Case, trust};
use crate::config::{Arch, ConfigKind, DEPLOYED, Directory, LLVM, Name, Profile, web_url};
use crate::deployed::{self, DeployedProfile};
use crate::error::{Doing, Error, Result, causes};
use crate::fetcher::Fetcher;
use crate::image::{ImageLocker, Lock, Policy, Pushed};
use crate::link::Link;
use crate::pipeline::Script;
use crate::store::{Digest, join_url};
use crate::{files, ui};

const DEPLOYED_HINT: &str =
    "name a copy of the lab's deployed/ with --deployed, or guess with --profile";

/// Where a lab's `deployed/` is read from.
enum DeployedCopy {
    /// A path that the user gave, or the working directory's own `deployed/`.
    Folder(String),
    Site(Url),
}

pub struct BuildLookup<'a> {
    pub fetcher: &'a Fetcher,
    pub directory: &'a Directory,
    pub host: Arch,
    pub link: &'a Link,
    /// A profile to use in place of the build's profile.
    pub profile: Option<Name>,
    /// The URL or directory of the lab's `deployed/`, in place of the address in the build's log.
    pub deployed: Option<String>,
    /// Whether the user has agreed to fetch from the address in the build's log.
    pub is_trusted: bool,
}

impl BuildLookup<'_> {
    pub async fn case(&self, page: &Url) -> Result<Case> {
        let (master, path) = MasterApi::of_page(&self.fetcher.downloader, page)?;
        let (mut build, id) = read_build(&master, &path).await?;
        let logs = read_steps(&master, id, &mut build).await?;
        let digest = |name: &str| logs.variables.get(name).and_then(|it| it.parse::<Digest>().ok());
        let mut case = match (digest("BOTYARD_LOCK"), digest("BOTYARD_PROFILE"), &self.profile) {
            (Some(lock), Some(profile), None) => {
                let logged = logs.variables.get("BOTYARD_DEPLOYED");
                Case {
                    image: digest("BOTYARD_IMAGE"),
                    ..self.as_deployed(logged, lock, profile).await?
                }
            }
            _ => {
                build.is_guess = true;
                self.guess(&build.builder).await?
            }
        };
        logs.apply(&mut case, build)?;
        Ok(case)
    }

    /// Builds the case from the deployed lock and profile that have these digests. `logged` is the
    /// address of the lab's `deployed/`, as the build's log gives it.
    async fn as_deployed(
        &self,
        logged: Option<&String>,
        lock: Digest,
        profile: Digest,
    ) -> Result<Case> {
        let copy = DeployedCopy::Folder(self.deployed.clone().unwrap_or(DEPLOYED.to_owned()));
        let from_site =
            async |url| self.read_deployed(&DeployedCopy::Site(url), lock, profile).await;
        if let Some(url) = self.deployed.as_deref().and_then(|it| web_url(it).ok()) {
            return from_site(url).await;
        }
        let error = match self.read_deployed(&copy, lock, profile).await {
            Err(error) if self.deployed.is_none() => error,
            outcome => return outcome,
        };
        let Some(url) = logged.and_then(|it| web_url(it).ok()) else {
            return Err(Error::input(format!(
                "{error}, and the build's log has no URL for the lab's deployed/"
            ))
            .hint(DEPLOYED_HINT));
        };
        trust::require_consent_to_fetch(&url, self.directory, self.is_trusted)?;
        ui::say(format_args!("Fetching the deployed lock and profile from {url}"));
        from_site(url).await.map_err(|error| error.hint(DEPLOYED_HINT))
    }

    async fn read_deployed(
        &self,
        copy: &DeployedCopy,
        lock: Digest,
        profile: Digest,
    ) -> Result<Case> {
        let (lock_file, profile_file) =
            (Lock::deployed_file(lock), deployed::profile_file(profile));
        let (lock_text, json) =
            tokio::try_join!(self.fetch(copy, &lock_file), self.fetch(copy, &profile_file))?;
        let found = Lock::parse(&String::from_utf8_lossy(&lock_text), &lock_file)?;
        for (file, is_right) in [
            (lock_file, found.digest() == lock),
            (profile_file.clone(), Digest::of(&json) == profile),
        ] {
            if !is_right {
                return Err(Error::input(format!("the deployed {file} does not match its digest")));
            }
        }
        let DeployedProfile { name, profile, script } =
            DeployedProfile::parse(&json).doing(format_args!("read {profile_file}"))?;
        // This file is optional, because most labs push no images.
        let pushed = self.fetch(copy, &deployed::pushed_file(lock)).await.ok();
        let pushed = pushed.map(|json| Pushed::parse(&json)).transpose()?;
        Ok(Case {
            reference: pushed.map(|it| it.reference),
            ..Case::of_files(name, profile, script, found)
        })
    }

    async fn fetch(&self, copy: &DeployedCopy, file: &str) -> Result<Vec<u8>> {
        match copy {
            DeployedCopy::Folder(folder) => {
                let bytes =
                    files::read(&self.directory.root.join(folder).join(file), deployed::LARGEST);
                bytes.map_err(|error| match error.kind() {
                    ErrorKind::NotFound => Error::input(format!("there is no {file} in {folder}")),
                    _ => {
                        Error::input(format!("cannot read {file} in {folder}: {}", causes(&error)))
                    }
                })
            }
            DeployedCopy::Site(site) => {
                let url = join_url(site, file);
                let bytes = self.fetcher.downloader.read_uncached(&url).await?;
                bytes.ok_or_else(|| Error::environment(format!("the lab no longer has {url}")))
            }
        }
    }

    async fn guess(&self, builder: &str) -> Result<Case> {
        let Self { fetcher, directory, host, .. } = *self;
        let name = self.profile.clone().unwrap_or_else(|| closest_profile(builder));
        tracing::debug!(builder, profile = %name, "using a local profile for the build");
        let profile = directory.profile(&name)?;
        let image = &directory.image_of(&profile)?;
        let script = Script::of(directory, &profile, image)?;
        let lock = ImageLocker { fetcher, directory, image, host, link: self.link, gpus: &[] }
            .lock(Policy::Preview)
            .await?;
        Ok(Case::of_files(name, profile.value, script.text, lock))
    }
}

impl Case {
    fn of_files(name: Name, profile: Profile, script: String, lock: Lock) -> Self {
        let (last_step, image, reference, sources, gpu_arch, share, included_files, original) =
            Default::default();
        let (is_shared_build, network, script) = (false, None, Some(script));
        let mut case = Self {
            name,
            profile,
            script,
            last_step,
            is_shared_build,
            lock,
            image,
            reference,
            sources,
            gpu_arch,
            share,
            network,
            is_own: false,
            included_files,
            original,
        };
        case.normalize();
        case
    }
}

/// Returns the shipped profile whose name shares the most words with the builder's name. The builder's
/// name must contain the profile's first word, and `quick` and `llvm-debian` are never chosen. The
/// fallback is `llvm`.
fn closest_profile(builder: &str) -> Name {
    let builder = builder.to_lowercase();
    let has = |word: &&str| builder.split(|c: char| !c.is_alphanumeric()).any(|it| it == *word);
    let profiles = ConfigKind::Profile
        .shipped()
        .map(|(name, _)| name)
        .filter(|it| !["quick", "llvm-debian"].contains(&&**it));
    let distance = |name: &Name| {
        let (found, missing): (Vec<_>, Vec<_>) = name.split('-').partition(has);
        (std::cmp::Reverse(found.len()), missing.len(), name.clone())
    };
    let best =
        profiles.filter(|name| name.split('-').take(1).any(|it| has(&it))).min_by_key(distance);
    best.unwrap_or_else(|| LLVM.parse().expect("it is a name"))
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
            ("clang-aarch64-quick", "aarch64-quick"),
            ("clang-x86_64-debian-fast", "llvm"),
        ] {
            assert_eq!(&*super::closest_profile(builder), profile);
        }
    }
}
