//! Whether the engine's host can run an image's programs, and how.

use futures_util::TryStreamExt;

use super::{Builder, Lock};
use crate::config::Arch;
use crate::engine::{self, ContainerSpec, Input};
use crate::error::{Error, Fault, Result};

/// Tests for a 32-bit mode. A CPU without that mode refuses the `linux32` personality, even under qemu.
const PROBE: &str = "if linux32 true; then echo has-32-bit-mode; fi; echo runs";

impl Builder<'_> {
    /// Returns whether the image runs under qemu, and fails if the host cannot run the image at all.
    /// The result is never cached, because qemu's binfmt_misc registration can be lost in a reboot.
    pub async fn is_emulated(&self, tag: &str, lock: &Lock) -> Result<bool> {
        let (arch, host) = (lock.arch(), self.engine.arch);
        if arch == host {
            return Ok(false);
        }
        let printed =
            self.output_of(tag, ["/bin/sh", "-c", PROBE].map(String::from).into()).await?;
        if !printed.lines().any(|line| line == "runs") {
            return Err(cannot_execute(arch, host));
        }
        Ok(arch.native_host() != host || !printed.contains("has-32-bit-mode"))
    }

    /// Runs a command in a new container of the image, and returns all of the command's output.
    pub(super) async fn output_of(&self, tag: &str, command: Vec<String>) -> Result<String> {
        let spec = ContainerSpec {
            image: tag.to_owned(),
            command,
            env: [("NVIDIA_VISIBLE_DEVICES".to_owned(), "void".to_owned())].into(),
            labels: engine::labels("probe", &[]),
            // With an init process, the container starts even if its command cannot be executed.
            init: true,
            network: Some("none".to_owned()),
            ..Default::default()
        };
        let container = self.engine.create(&spec).await?;
        let read_output = async {
            let output = container.start(Input::None).await?.output;
            output.map_ok(|output| output.into_bytes().to_vec()).try_concat().await
        };
        let printed = read_output.await;
        container.remove().await?;
        Ok(String::from_utf8_lossy(&printed?).into_owned())
    }
}

/// Converts the error of a failed probe into an error about the host's CPU or emulator. If the engine
/// itself failed, the error is returned unchanged.
pub fn explain_probe(error: Error, arch: Arch, host: Arch) -> Error {
    tracing::debug!("cannot run a program of the image: {error}");
    // If a program is for an architecture that the host cannot run, the engine reports either an exit
    // status or an error of its own.
    let is_foreign = error.fault == Fault::Work || error.to_string().contains("xec format error");
    if is_foreign { cannot_execute(arch, host) } else { error }
}

pub fn cannot_execute(arch: Arch, host: Arch) -> Error {
    let qemu = match arch {
        Arch::Amd64 => "qemu-x86_64",
        Arch::Arm64 => "qemu-aarch64",
        Arch::Armhf => "qemu-arm",
        Arch::I386 => "qemu-i386",
    };
    let install = "run `sudo apt-get install qemu-user-static` on the engine's host";
    let register = format!("register {qemu} in /proc/sys/fs/binfmt_misc with the F flag");
    if arch.native_host() == host {
        let message = format!("the host has no 32-bit mode, and cannot run {arch} programs");
        return Error::environment(message).hint(format!(
            "use a host that has a 32-bit mode, or emulate: {install}, and {register}"
        ));
    }
    Error::environment(format!("the host is {host}, and has no emulator registered for {arch}"))
        .hint(format!("{install}; where systemd does not run, also {register}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_connection_is_not_taken_for_a_missing_emulator() {
        let blames_host =
            |error| explain_probe(error, Arch::Armhf, Arch::Amd64).to_string().contains("emulator");
        assert!(blames_host(Error::work("exit status 255")));
        assert!(blames_host(Error::environment("the engine says: exec format error")));
        assert!(!blames_host(Error::environment("the engine says: connection reset")));
    }

    #[test]
    fn a_host_of_the_same_family_lacks_a_mode_and_any_other_an_emulator() {
        let report = |host| cannot_execute(Arch::Armhf, host).report();
        assert!(report(Arch::Arm64).contains("no 32-bit mode"));
        assert!(report(Arch::Amd64).contains("no emulator registered for armhf"));
    }
}
