//! Asks for consent before a case uses servers, keys, files or grants that the user does not already trust.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use super::case::git_server;
use super::{Case, ReplayOptions};
use crate::apt::Repository;
use crate::config::{BaseSource, ConfigKind, Directory, Grant, Image, Location, Reference, Source};
use crate::error::{Error, Result};
use crate::image::Lock;
use crate::record::Revision;
use crate::store::{Blob, Store};
use crate::ui;

/// botyard downloads SDKs from these domains and their subdomains without asking.
const VENDORS: [&str; 3] = ["amd.com", "developer.download.nvidia.com", "repo.radeon.com"];

/// The parts of a command that decide which questions the user is asked.
pub struct Consent {
    /// Whether the user passed `--trust`.
    pub is_given: bool,
    /// Whether the command is a bisection. A bisection fetches other revisions, so it needs the git
    /// servers even for a bundle.
    pub is_bisection: bool,
    pub is_dry: bool,
}

/// Gets the user's consent for what the case needs, removes the secrets from someone else's run, and
/// chooses the network.
pub fn restrict(
    case: &mut Case,
    options: &mut ReplayOptions,
    directory: &Directory,
    store: &Store,
    Consent { is_given, is_bisection, is_dry }: Consent,
) -> Result<()> {
    let given = &options.replacements;
    if let (Some(network), None) =
        (case.network.as_ref().filter(|it| *it != "none"), &options.network)
    {
        ui::warn(format_args!(
            "the original ran on the network `{}`, which only --network joins",
            ui::sanitize_line(network)
        ));
    }
    let (mut needed, changes_revision) =
        (case.clone(), is_bisection || !given.revisions.is_empty());
    needed.sources.retain(|name, _| given.sources.iter().all(|(replaced, _)| replaced != name));
    // A source whose archive is in the bundle needs no server, unless another revision is wanted.
    let is_included = |it: &Revision| {
        it.blobs().all(|it| case.included_files.contains(&it.sha256)) && it.archive.is_some()
    };
    needed.sources.retain(|_, revision| changes_revision || !is_included(revision));
    require_consent(&needed, directory, store, is_given)?;
    if !case.is_own {
        require_consent_to_grants(&case.profile.grants, is_given)?;
    }

    if !case.is_own && !std::mem::take(&mut case.profile.secrets).is_empty() {
        ui::warn("the original had secrets, and this run gets none");
    }
    if options.network.is_none() {
        options.network = network_for(case, is_dry)?;
    }
    Ok(())
}

/// Asks the user about everything untrusted that the case needs. With `--trust`, only warns.
pub fn require_consent(
    case: &Case,
    directory: &Directory,
    store: &Store,
    is_given: bool,
) -> Result<()> {
    let known = known(directory)?;
    let is_known = |text: &str| {
        let is_under = |it: &String| {
            let rest = text.strip_prefix(it.trim_end_matches('/'));
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('/') && !rest.contains("..")
            })
        };
        known.iter().any(is_under) || text.parse().is_ok_and(|url| is_vendor_url(&url))
    };
    let mut untrusted = needs(case);
    untrusted.retain(|text, _| !is_known(text));
    // git parses URLs in its own way, so a git server is trusted only on an exact match.
    let checkouts =
        case.lock.with_stages().flat_map(|lock| &lock.image.checkouts).map(|it| it.url.to_string());
    let servers = case.sources.values().flat_map(|it| git_server(&it.source)).chain(checkouts);
    untrusted.extend(servers.filter(|url| !known.contains(url)).map(|url| (url, "the git server")));
    let registry = directory.lab().ok().and_then(|lab| lab.value.registry);
    let is_own =
        |it: &&Reference| registry.as_ref().is_some_and(|own| it.starts_with(&format!("{own}/")));
    untrusted.extend(
        case.reference.iter().filter(|it| !is_own(it)).map(|it| (it.to_string(), "the image")),
    );
    untrusted.extend(private_files(case, store).map(|name| (name, "your own stored copy of")));
    let list: String = untrusted
        .iter()
        .map(|(text, kind)| format!("\n  {kind} {}", ui::sanitize_line(text)))
        .collect();
    ask("the original needs sources, keys or files that you have not trusted", &list, is_given)
}

fn require_consent_to_grants(grants: &BTreeSet<Grant>, is_given: bool) -> Result<()> {
    let list = String::from_iter(
        grants.iter().map(|grant| format!("\n  `{grant}`, which allows {}", grant.effect())),
    );
    ask("someone else's profile asks for grants", &list, is_given)
}

/// Asks whether the user trusts the things in `list`, unless the list is empty.
fn ask(heading: &str, list: &str, is_given: bool) -> Result<()> {
    let found = format!("{heading}:{list}");
    if list.is_empty() {
        return Ok(());
    } else if is_given {
        ui::warn(found);
    } else if !ui::confirm(format_args!("warning: {found}\nTrust them?"))? {
        return Err(Error::input(found).hint("if you trust them, add --trust"));
    }
    Ok(())
}

/// Asks before fetching a URL from a build's log, because whoever controls the worker controls the log.
pub(super) fn require_consent_to_fetch(
    url: &Url,
    directory: &Directory,
    is_given: bool,
) -> Result<()> {
    let is_own =
        directory.lab().is_ok_and(|lab| lab.deployed_url.as_ref().is_some_and(|it| it.0 == *url));
    let found = format!(
        "the build's log says that its lock and profile are at {}",
        ui::sanitize_line(url.as_str())
    );
    if is_given
        || is_own
        || ui::confirm(format_args!("To run this, botyard needs two files: {found}\nFetch them?"))?
    {
        return Ok(());
    }
    Err(Error::input(found)
        .hint("to fetch from that address, add --trust; --deployed names another copy"))
}

/// Chooses the network when the user gave no `--network`. `None` selects the engine's default network.
fn network_for(case: &Case, is_dry: bool) -> Result<Option<String>> {
    const NONE: &str = "none";

    let question = "This is someone else's script, which may need the network. Give it the engine's default network?";
    // A generated pipeline needs no network, because botyard can fetch its sources beforehand.
    let may_need_it = case.profile.script.is_some() && !is_dry;
    if case.network.as_deref() == Some(NONE) {
        return Ok(Some(NONE.to_owned()));
    } else if case.is_own || may_need_it && ui::confirm(question)? {
        return Ok(None);
    }
    ui::say("This is someone else's run, so it gets no network; `--network bridge` gives it one");
    Ok(Some(NONE.to_owned()))
}

fn needs(Case { lock, sources, .. }: &Case) -> BTreeMap<String, &'static str> {
    let mut needs = BTreeMap::new();
    let package_files = lock.with_stages().flat_map(Lock::package_files);
    for file in package_files.chain(sources.values().flat_map(|it| &it.file)) {
        if let Repository::Other(url) = &file.repository {
            needs.insert(url.to_string(), "the repository");
        }
    }
    for Lock { image, inputs, .. } in lock.with_stages() {
        let downloads = inputs.keys().filter(|it| matches!(it, Location::Url(_)));
        needs.extend(downloads.map(|url| (url.to_string(), "the file")));
        needs.extend(image.keys().map(|(_, key)| (key.fingerprint.to_string(), "the key")));
        needs.extend(base_of(image).map(|base| (base, "the base image")));
    }
    needs
}

/// Lists the user's private store files that the case names by hash. Without this check, knowing a
/// file's hash would be enough to have the file copied into a container.
fn private_files<'a>(case: &'a Case, store: &'a Store) -> impl Iterator<Item = String> {
    let inputs = case
        .lock
        .with_stages()
        .flat_map(|lock| &lock.inputs)
        .filter(|(location, _)| matches!(location, Location::Path(_)));
    let inputs = inputs.map(|(location, input)| (location.to_string(), input.blob));
    let blobs = |it: &'a Revision| {
        let is_public = matches!(it.source, Source::Debian { .. } | Source::Shipped { .. });
        it.archive.filter(|_| !is_public).into_iter().chain(it.patch)
    };
    let sources = case.sources.iter().flat_map(move |(name, it)| {
        blobs(it).map(move |blob| (format!("the source {name}"), blob))
    });
    let is_private = |blob: &Blob| {
        store.find(blob.sha256).is_some() && !case.included_files.contains(&blob.sha256)
    };
    // A file is not private if the store itself downloaded the file from the origin that the lock gives.
    let fetched = case
        .lock
        .with_stages()
        .flat_map(Lock::fetched_files)
        .filter(|(origin, blob)| !store.came_from(origin, *blob));
    inputs
        .chain(sources)
        .chain(fetched)
        .filter(move |(_, blob)| is_private(blob))
        .map(|(name, _)| name)
}

/// Returns the URLs and key fingerprints in the shipped and the local images and profiles.
fn known(directory: &Directory) -> Result<BTreeSet<String>> {
    let mut known = BTreeSet::new();
    for image in directory.names(ConfigKind::Image)?.keys().flat_map(|name| directory.image(name)) {
        known
            .extend(image.stage_images().chain([image.value.clone()]).flat_map(|it| named_by(&it)));
    }
    for profile in
        directory.names(ConfigKind::Profile)?.keys().flat_map(|name| directory.profile(name))
    {
        known.extend(profile.sources.values().flat_map(git_server));
    }
    Ok(known)
}

fn named_by(image: &Image) -> Vec<String> {
    let repositories = image.repositories.iter().map(|it| it.url.clone());
    let files = image.files.iter().flat_map(|it| it.url.clone());
    let urls = repositories.chain(files).chain(image.sdks().flat_map(|sdk| sdk.keys.url));
    let keys = image.keys().map(|(_, key)| key.fingerprint.to_string());
    let checkouts = image.checkouts.iter().map(|it| it.url.to_string());
    urls.map(|url| url.to_string()).chain(keys).chain(checkouts).chain(base_of(image)).collect()
}

/// Returns the image's base, unless the base is a file, which counts as one of the image's inputs.
fn base_of(image: &Image) -> Option<String> {
    image
        .from
        .as_ref()
        .filter(|it| !matches!(it, BaseSource::Archive { .. }))
        .map(ToString::to_string)
}

fn is_vendor_url(url: &Url) -> bool {
    let host = format!(".{}", url.domain().unwrap_or_default());
    url.scheme() == "https" && VENDORS.iter().any(|vendor| host.ends_with(&format!(".{vendor}")))
}
