//! The arguments that `reproduce` and `bisect` share.

use super::Context;
use super::job::named;
use crate::config::{Name, SingleLine, Source, web_url};
use crate::error::{Error, Result};
use crate::fetcher::Fetcher;
use crate::record::record_at;
use crate::replay::{BuildLookup, Case, Replacements, ReplayOptions, bundle, trust};
use crate::ui;

#[derive(clap::Args)]
#[group(id = "case")]
pub struct Arguments {
    /// A record.json, a bundle, or the URL of a Buildbot build's page
    #[arg(value_name = "RECORD|URL")]
    origin: String,
    /// Replace a source with a path or URL[#REVISION]; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]SOURCE", value_parser = named::<Source>)]
    source: Vec<(Name, Source)>,
    /// Use another revision of a source; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]REVISION", value_parser = named::<SingleLine>)]
    revision: Vec<(Name, SingleLine)>,
    /// Apply a diff to a source; NAME defaults to llvm
    #[arg(long, value_name = "[NAME=]FILE", value_parser = named::<SingleLine>)]
    patch: Vec<(Name, SingleLine)>,
    /// Use this GPU, even if its architecture differs from the original's
    #[arg(long, value_name = "ID|ARCH")]
    gpu: Option<String>,
    /// Build the tests and run none, which needs no GPU
    #[arg(long, conflicts_with = "gpu")]
    compile_only: bool,
    /// Join this container network, such as `bridge` [default for someone else's run: none]
    #[arg(long, value_name = "NAME")]
    network: Option<String>,
    /// Accept the repositories, keys and addresses that the original names and botyard does not know
    #[arg(long)]
    trust: bool,
    /// Continue even if the image's digest differs from the original's
    #[arg(long)]
    any_image: bool,
    /// Build the image, even if the original's image is in a registry
    #[arg(long)]
    no_pull: bool,
    /// For a URL: run this profile in place of the build's profile
    #[arg(long)]
    profile: Option<Name>,
    /// For a URL: read the lab's deployed/ from here, and not from the address in the build's log
    #[arg(long, value_name = "URL|DIR")]
    deployed: Option<String>,
    /// Show the script's output in place of the progress
    #[arg(long, short)]
    pub verbose: bool,
    /// Show what would run, and start nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Arguments {
    pub async fn open(
        &self,
        context @ Context { directory, .. }: &Context,
        fetcher: &Fetcher,
        is_bisection: bool,
    ) -> Result<(Case, ReplayOptions)> {
        let (profile, deployed) = (self.profile.clone(), self.deployed.clone());
        let mut case = match web_url(&self.origin) {
            Ok(page) => {
                BuildLookup {
                    link: context.link().await?,
                    fetcher,
                    directory,
                    host: context.arch().await?,
                    profile,
                    deployed,
                    is_trusted: self.trust,
                }
                .case(&page)
                .await?
            }
            Err(_) => {
                let path = record_at(directory, &self.origin)?;
                if profile.is_some() || deployed.is_some() {
                    return Err(Error::input("--profile and --deployed go with a build's URL"));
                }
                bundle::open(&path, &fetcher.store, &context.records()?)?.1
            }
        };
        case.reference.take_if(|_| self.no_pull);
        if case.original.build.as_ref().is_some_and(|build| build.is_guess) {
            ui::warn(case.guess_warning());
        }
        let (sources, revisions, patches) =
            (self.source.clone(), self.revision.clone(), self.patch.clone());
        let mut options = ReplayOptions {
            replacements: Replacements { sources, revisions, patches },
            gpu: self.gpu.clone(),
            network: self.network.clone(),
            is_compile_only: self.compile_only,
            allows_any_image: self.any_image,
            ..ReplayOptions::default()
        };
        let consent = trust::Consent { is_given: self.trust, is_bisection, is_dry: self.dry_run };
        trust::restrict(&mut case, &mut options, directory, &fetcher.store, consent)?;
        Ok((case, options))
    }
}
