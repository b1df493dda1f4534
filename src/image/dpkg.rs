//! Runs dpkg with the image's `[install]` settings, and explains a package's failure.

use std::collections::BTreeSet;

use indicatif::ProgressBar;

use super::Lock;
use super::installer::Installer;
use crate::apt::Package;
use crate::error::{Doing, Error, Fault, Result};
use crate::ui;

const LARGEST_OUTPUT: usize = 16 << 20;
const LINES_OF_FAILURE: usize = 40;

pub struct Dpkg<'a> {
    pub installer: &'a Installer,
    pub lock: &'a Lock,
    /// The bar advances twice for each package.
    pub bar: &'a ProgressBar,
}

impl Dpkg<'_> {
    /// Registers the foreign architectures and the debconf answers. Call this once dpkg is installed.
    pub async fn prepare(&self) -> Result<()> {
        let foreign = self.lock.packages.iter().filter_map(Package::foreign_arch);
        for arch in BTreeSet::from_iter(foreign) {
            let command = self.installer.command(&["dpkg", "--add-architecture", arch]);
            self.installer
                .container
                .exec(&command, |_| {})
                .await
                .doing(format_args!("add the architecture {arch}"))?;
        }
        let answers =
            Vec::from_iter(self.lock.image.install.debconf.iter().map(|answer| &**answer));
        if answers.is_empty() {
            return Ok(());
        }
        // Without `--checkonly`, a malformed answer causes only a warning, so the answers are checked
        // first.
        let script = r#"export PERL_HASH_SEED=0; printf '%s\n' "$@" | debconf-set-selections --checkonly && printf '%s\n' "$@" | debconf-set-selections"#;
        let command =
            self.installer.command(&[&["/bin/sh", "-c", script, "sh"], &answers[..]].concat());
        self.installer
            .container
            .exec(&command, |_| {})
            .await
            .doing("give debconf the answers in `install.debconf`")
    }

    /// Runs a command that installs packages.
    pub async fn run(&self, command: Vec<String>) -> Result<()> {
        // Merge standard error into standard output, so that a maintainer script's messages stay between
        // dpkg's lines about the same package.
        let start = ["/bin/sh", "-c", r#"exec "$@" 2>&1"#, "sh"].map(String::from);
        let variables =
            self.lock.image.install.env.iter().map(|(name, value)| format!("{name}={value}"));
        let env = (!self.lock.image.install.env.is_empty()).then(|| "/usr/bin/env".to_owned());
        let command = Vec::from_iter(start.into_iter().chain(env).chain(variables).chain(command));
        let mut output = Vec::new();
        let watch = |bytes: &[u8]| {
            let is_step =
                |line: &&[u8]| line.starts_with(b"Unpacking ") || line.starts_with(b"Setting up ");
            self.bar.inc(bytes.split(|byte| *byte == b'\n').filter(is_step).count() as u64);
            output.extend(bytes.iter().take(LARGEST_OUTPUT - output.len()));
        };
        let outcome = self.installer.container.exec(&command, watch).await;
        let explain = |error: Error| match first_failure(&String::from_utf8_lossy(&output)) {
            Some((package, lines)) if error.fault == Fault::Work => Error::work(format!(
                "the package {package} has failed:\n{}",
                ui::quote_end(lines.as_bytes(), LINES_OF_FAILURE)
            ))
            .hint("if the package asks a question, such as for a licence, answer in `[install]`"),
            _ => error,
        };
        outcome.map_err(explain).doing("install the packages")
    }
}

/// Returns the first package that failed, and that package's part of dpkg's output. dpkg continues after
/// a failure, so the end of the output describes other packages.
fn first_failure(output: &str) -> Option<(String, String)> {
    let lines = Vec::from_iter(output.lines());
    let error = lines.iter().position(|line| line.starts_with("dpkg: error processing "))?;
    let is_start = |line: &&str| {
        [
            "Preparing to unpack ",
            "Setting up ",
            "Processing triggers ",
            "dpkg: regarding ",
            "dpkg: dependency problems ",
        ]
        .iter()
        .any(|start| line.starts_with(start))
    };
    let start = lines[..error].iter().rposition(is_start).unwrap_or(0);
    let reason = lines[error + 1..].iter().take_while(|line| line.starts_with(' ')).count();
    // The line reads `dpkg: error processing archive FILE (--install):`, or the same with `package NAME`
    // in place of `archive FILE`.
    let package = lines[error].split(' ').nth(4)?.rsplit('/').next()?.trim_end_matches(".deb");
    Some((ui::sanitize_line(package), lines[start..=error + reason].join("\n")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_the_first_failed_packages_own_output() {
        let preinst = "Preparing to unpack b.deb ...\nno licence\ndpkg: error processing archive /tmp/b.deb (--install):\n new b package pre-installation script subprocess returned error exit status 1";
        let postinst = "Setting up b (1) ...\nbusy\ndpkg: error processing package b (--install):\n installed b package post-installation script subprocess returned error exit status 1";
        for failure in [preinst, postinst] {
            let output = format!(
                "Preparing to unpack a.deb ...\nUnpacking a (1) ...\n{failure}\nSetting up c (1) ...\ndpkg: error processing package c (--install):\n"
            );
            assert_eq!(first_failure(&output), Some(("b".to_owned(), failure.to_owned())));
        }
        assert_eq!(first_failure("Setting up a (1) ...\n"), None);
    }
}
