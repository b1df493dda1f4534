//! Chooses an image's wheels, by running `pip download` in a container of the image's lowest layers.

use std::io::{self, Read, Write};

use futures_util::future::try_join_all;

use super::{Indexes, pip};
use crate::archive::{Kind, Writer, read_tar};
use crate::config::{Location, credential_error};
use crate::engine::Engine;
use crate::error::{Doing, Error, Fault, Result};
use crate::image::installer::{Installer, SHELL};
use crate::image::layer::unpack;
use crate::image::lock::stages_and_hashes;
use crate::image::pinned::PythonPackages;
use crate::image::wheel::Wheel;
use crate::image::{Builder, ImageLocker, Lock};
use crate::store::Digest;
use crate::{redact, ui};

const INPUTS: &str = "/tmp/botyard-requirements";
const DOWNLOADS: &str = "/tmp/botyard-downloads";
const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// Returns a digest of everything that decides which wheels the lock needs.
fn resolution_inputs(lock: &Lock) -> Digest {
    let image = &lock.image;
    let files =
        image.requirements.iter().map(|path| lock.inputs.get(&Location::Path(path.clone())));
    let pythons = Vec::from_iter(
        lock.packages
            .iter()
            .filter(|it| it.name.starts_with("python3") && it.name.ends_with("-minimal"))
            .cloned(),
    );
    let base = lock.base.as_ref().map(|base| base.blobs());
    Digest::of_value(&(
        &image.pip,
        Vec::from_iter(files),
        image.python(),
        base,
        stages_and_hashes(&pythons),
    ))
}

impl ImageLocker<'_> {
    /// `lock` must already have its base, its packages and its inputs.
    pub(in crate::image) async fn pin_wheels(
        &self,
        lock: &Lock,
        earlier: Option<&Lock>,
    ) -> Result<Option<PythonPackages>> {
        let kept = earlier.and_then(|lock| lock.python.as_ref());
        if !lock.image.uses_pip() {
            return Ok(None);
        } else if kept.is_some() && earlier.map(resolution_inputs) == Some(resolution_inputs(lock))
        {
            return Ok(kept.cloned());
        }
        let engine = Engine::connect(self.link).await.doing("resolve the Python packages")?;
        let builder = Builder { fetcher: self.fetcher, engine: &engine, peers: &[] };
        let resolve = async |temporary_images: &_| {
            let layers = builder.system_layers(lock, temporary_images).await?;
            let installer = builder.start_resolver(lock, &layers, temporary_images).await?;
            let _bar = ui::activity("Resolving the Python packages");
            let resolved = builder.resolve(&installer, lock, kept).await;
            installer.finish(resolved).await
        };
        let place =
            self.image.place_of(&["pip"]).or_else(|| self.image.place_of(&["requirements"]));
        let resolved = Box::pin(builder.with_temporary_images(resolve)).await;
        resolved
            .map(Some)
            .map_err(|error| if error.fault == Fault::Input { error.at(place) } else { error })
    }
}

impl Builder<'_> {
    async fn resolve(
        &self,
        installer: &Installer,
        lock: &Lock,
        earlier: Option<&PythonPackages>,
    ) -> Result<PythonPackages> {
        let indexes = Indexes::of_host(&self.fetcher.downloader).await?;
        let minor = python_minor(installer, lock).await?;
        let version = format!("3.{minor}");
        let own_wheel = match earlier.filter(|earlier| earlier.version == version) {
            Some(earlier) => indexes.fetch(&earlier.pip).await.map(|()| earlier.pip.clone())?,
            None => indexes.newest_pip(minor).await?,
        };
        self.send_wheels(installer, vec![own_wheel.clone()]).await?;
        self.send_requirements(installer, lock, &indexes).await?;

        let mut words = pip(lock, &own_wheel);
        words.extend(
            [
                "download",
                "--progress-bar=off",
                "--only-binary=:all:",
                "--dest",
                DOWNLOADS,
                "--requirement",
                &format!("{INPUTS}/all"),
            ]
            .map(String::from),
        );
        words.extend(
            (!indexes.connection.certificates.is_empty())
                .then(|| format!("--cert={INPUTS}/certificates")),
        );
        let command = shlex::try_join(words.iter().map(String::as_str)).map_err(Error::input)?;
        let kept = earlier.iter().flat_map(|it| &it.wheels).map(|wheel| wheel.file.requirement());
        download(installer, &command, kept.collect())
            .await
            .map_err(|error| explain(error, lock, &version))?;

        let wheels = self.collect_wheels(installer).await?;
        // Check that an index lists every wheel, because another machine can get a wheel only from an
        // index.
        try_join_all(wheels.iter().map(|wheel| indexes.urls_of(&wheel.file))).await?;
        wheels
            .iter()
            .chain([&own_wheel])
            .try_for_each(|it| self.store().note_remote_origin(&it.file.to_string(), it.blob))?;
        Ok(PythonPackages { version, pip: own_wheel, wheels })
    }

    /// Sends pip's inputs as files, because an index's or a proxy's URL may hold a login.
    async fn send_requirements(
        &self,
        installer: &Installer,
        lock: &Lock,
        indexes: &Indexes,
    ) -> Result<()> {
        let options = ["--index-url"].into_iter().chain(std::iter::repeat("--extra-index-url"));
        let mut all = Vec::from_iter(
            options.zip(&indexes.urls).map(|(option, url)| format!("{option} {url}")),
        );
        all.extend(indexes.trusted_hosts.iter().map(|host| format!("--trusted-host {host}")));
        all.extend(lock.image.pip.iter().map(ToString::to_string));
        let mut files = Vec::new();
        for (number, path) in lock.image.requirements.iter().enumerate() {
            let (location, input) = lock.input(&Location::Path(path.clone()))?;
            let name =
                format!("{number}-{}", location.file_name().replace(char::is_whitespace, "_"));
            all.push(format!("--requirement {INPUTS}/{name}"));
            let content = self.store().read(input.blob.sha256)?;
            // Refuse a requirements file with a credential, because `botyard bundle` would copy the file
            // into a bundle.
            if redact::find(&String::from_utf8_lossy(&content)).is_some() {
                return Err(credential_error(path)
                    .hint("put the index and its login in the settings of this machine's pip"));
            }
            files.push((name, content));
        }
        let proxy = |name: &str| {
            let own = indexes
                .connection
                .proxy
                .as_ref()
                .filter(|_| !name.eq_ignore_ascii_case("no_proxy"));
            let value = own.map(ToString::to_string).or(std::env::var(name).ok())?;
            Some(format!("export {name}={}\n", shlex::try_quote(&value).ok()?))
        };
        let texts = [
            ("all", all.join("\n")),
            ("variables", PROXY_VARIABLES.into_iter().filter_map(proxy).collect()),
        ];
        files.extend(texts.map(|(name, text)| (name.to_owned(), text.into_bytes())));
        files.push(("certificates".to_owned(), indexes.connection.certificates.clone()));
        let fill = move |tree: &mut Writer<&mut dyn Write>| {
            files.iter().try_for_each(|(name, content)| tree.file(name, 0o644, content))
        };
        unpack(installer, INPUTS, fill).await
    }

    async fn collect_wheels(&self, installer: &Installer) -> Result<Vec<Wheel>> {
        let store = self.store().clone();
        let read = move |tar: &mut dyn Read| {
            let mut wheels = Vec::new();
            read_tar(tar, |entry, content| {
                if let Kind::File { .. } = entry.kind {
                    let file = entry.path.to_string_lossy().parse().map_err(Error::input)?;
                    let mut draft = store.draft()?;
                    io::copy(content, &mut draft)?;
                    wheels.push(Wheel { file, blob: draft.keep_input_if(|_| true)? });
                }
                Ok(())
            })?;
            Ok(wheels)
        };
        let command =
            installer.with_tools(&format!("tar --create --sort=name --directory {DOWNLOADS} ."));
        installer.container.exec_reading(SHELL, &command, read).await.doing("collect the wheels")
    }
}

/// Runs pip with the earlier lock's versions, `kept`, as constraints. After each conflict, the
/// constraints that pip names are dropped, and pip runs again.
async fn download(installer: &Installer, command: &str, mut kept: Vec<String>) -> Result<()> {
    loop {
        let script = format!(
            ". {INPUTS}/variables; printf '%s\\n' {} >{INPUTS}/kept; {command} --constraint {INPUTS}/kept",
            shlex::try_join(kept.iter().map(String::as_str)).map_err(Error::input)?
        );
        let error = match installer.run(&script).await {
            Err(error)
                if error.fault == Fault::Work && !kept.is_empty() && !is_unreachable(&error) =>
            {
                error
            }
            outcome => return outcome,
        };
        let (said, before) = (error.to_string(), kept.len());
        kept.retain(|requirement| !said.contains(&format!("(constraint) {requirement}")));
        if kept.len() == before {
            kept.clear();
        }
    }
}

fn is_unreachable(error: &Error) -> bool {
    error.to_string().contains("connection broken")
}

async fn python_minor(installer: &Installer, lock: &Lock) -> Result<u32> {
    let (python, mut output) = (lock.image.python(), Vec::new());
    let command = installer.command(&[
        "/bin/sh",
        "-c",
        r#"exec "$0" -c 'import sys; print("%d %d" % sys.version_info[:2])'"#,
        python,
    ]);
    let outcome = installer.container.exec(&command, |bytes| output.extend(bytes)).await;
    match (
        outcome,
        String::from_utf8_lossy(&output).trim().strip_prefix("3 ").and_then(|it| it.parse().ok()),
    ) {
        (Ok(()), Some(minor)) => Ok(minor),
        (Err(error), _) if error.fault != Fault::Work => Err(error),
        _ => Err(Error::input(format!("the image has no Python 3 at `{python}`")).hint(match lock.image.python {
            Some(_) => "`python` must come from the base or from `packages`, because pip runs before the image's files and commands",
            None => "add \"python3\" to `packages`, or name the base's interpreter in `python`",
        })),
    }
}

fn explain(error: Error, lock: &Lock, version: &str) -> Error {
    if error.fault != Fault::Work {
        return error;
    }
    let said = error.to_string().split_once('\n').unwrap_or_default().1.to_owned();
    if is_unreachable(&error) {
        return Error::environment(format!("pip cannot reach its index:\n{said}"));
    }
    let error = Error::input(format!(
        "pip cannot satisfy the requirements for Python {version} on {}:\n{said}",
        lock.arch()
    ));
    let hints = [
        (
            "No matching distribution",
            "check the name and the version; botyard installs only wheels, so take a package that has no wheel for this platform from `packages`, or install its source archive with `[[file]]` and a command",
        ),
        (
            "Hashes are required",
            "pip wants a hash for every requirement once one has a hash; move the entries of `pip` into the requirements file, with their hashes",
        ),
        (
            "Could not open requirements file",
            "a requirements file cannot include another; list both files in `requirements`",
        ),
    ];
    error.hint_if(
        hints.into_iter().find(|(words, _)| said.contains(words)).map(|(_, hint)| hint.to_owned()),
    )
}
