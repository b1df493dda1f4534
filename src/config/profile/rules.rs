//! Validation that involves more than one key of a profile, or both a profile and its image.

use std::collections::BTreeSet;

use super::{GPU_ARCH, LLVM, Probe, Profile, ScriptFile};
use crate::config::{Arch, Delivery, GpuArch, Image, Loaded, Vendor};
use crate::error::{Error, Result};
use crate::ui;

/// These subprojects must be runtimes. As projects, they would be built by the image's compiler.
const ONLY_RUNTIMES: [&str; 5] = ["offload", "libc", "libcxx", "libcxxabi", "libunwind"];

impl Loaded<Profile> {
    pub fn validate(&self) -> Result<()> {
        self.validate_worker()?;
        self.validate_secrets()?;
        if let Some(script) = &self.script {
            return self.validate_script(script);
        }
        for misspelling in self.build.misspellings() {
            ui::warn(format_args!("the profile `{}` builds {misspelling}", self.name));
        }
        self.validate_build()?;
        self.validate_checks()?;
        self.validate_suites()
    }

    /// Rejects unknown architectures, because a typo would leave GPUs untested. This check is separate
    /// from `validate` so that an old record with such a typo still runs.
    pub fn require_known_archs(&self) -> Result<()> {
        let at = |keys: &[&str], error: Error| error.at(self.place_of(keys));
        if let Some(gpu) = &self.gpu {
            for (key, list) in [("arch", &gpu.arch), ("extra-arch", &gpu.extra_arch)] {
                list.iter()
                    .try_for_each(GpuArch::require_known)
                    .map_err(|it| at(&["gpu", key], it))?;
            }
            if let Some(arch) =
                gpu.arch.iter().find(|it| it.starts_with("sm_") && it.ends_with(['a', 'f']))
            {
                let error = Error::input(format!("no GPU reports {arch} as its architecture"));
                let hint = format!(
                    "select `{}`, and put `{arch}` in `extra-arch`",
                    &arch[..arch.len() - 1]
                );
                return Err(at(&["gpu", "arch"], error.hint(hint)));
            }
        }
        let given = self.given_arch().and_then(Result::ok);
        given.iter().try_for_each(GpuArch::require_known).map_err(|it| at(&["env", GPU_ARCH], it))
    }

    /// Checks that the image has the CPU architecture and the SDK that the profile needs.
    pub fn fits(&self, image: &Loaded<Image>, host: Arch) -> Result<()> {
        let (profile, name, arch) = (&self.name, &image.name, image.arch.unwrap_or(host));
        if let (Some(triple), None) = (&self.build.triple, &self.script)
            && Arch::of_triple(triple).is_some_and(|wanted| wanted != arch)
        {
            let found = format!("`{profile}` is for {triple}, and the image `{name}` is {arch}");
            let error =
                Error::input(found).hint("use an image whose architecture matches the triple");
            return self.fail_at(&["build", "triple"], error);
        }
        let Some(kind) = self.sdk_kind().filter(|_| self.compiles_for_gpu()) else {
            return Ok(());
        };
        if image.sdks().any(|sdk| sdk.kind == kind) {
            return Ok(());
        }
        let has = Some(ui::list(image.sdks())).filter(|sdks| !sdks.is_empty());
        let has = has.map_or("no SDK".to_owned(), |sdks| format!("only {sdks}"));
        let found = format!("`{profile}` needs {}, and the image `{name}` has {has}", kind.title());
        let error = Error::input(found)
            .hint(format!("use another image, or add a `[[{kind}]]` table to the image"));
        self.fail_at(&["gpu", "vendor"], error)
    }

    fn validate_worker(&self) -> Result<()> {
        if let Some(gpu) = &self.gpu {
            for (key, list) in [("arch", &gpu.arch), ("extra-arch", &gpu.extra_arch)] {
                if let Some(arch) = list.iter().find(|arch| Vendor::of(arch) != gpu.vendor) {
                    let message = format!("{arch} is not an architecture of {}", gpu.vendor);
                    return self.fail_at(&["gpu", key], Error::input(message));
                }
            }
            if self.sdk_kind().is_none() && self.probe() == Probe::Kernel(true) {
                let error =
                    Error::input(format!("botyard has no test kernel for {} GPUs", gpu.vendor));
                return self.fail_at(
                    &["gpu", "probe"],
                    error.hint("give `probe` a command, such as \"sycl-ls\""),
                );
            }
        }
        if let Some(Err(problem)) = self.given_arch() {
            return self.fail_at(&["env", GPU_ARCH], Error::input(problem.replace('\n', "; ")));
        }
        if self.limits.memory.is_some_and(|memory| memory.0 < 16 << 20) {
            let error = Error::input("a worker needs 16 MiB of memory at the very least");
            return self.fail_at(&["limits", "memory"], error);
        }
        // An engine would replace a size of 0 with its own default size, so 0 must be rejected.
        if self.limits.shm.is_some_and(|size| size.0 < 1 << 20) {
            return self.fail_at(&["limits", "shm"], Error::input("/dev/shm needs at least 1 MiB"));
        }
        if self.limits.shm.zip(self.limits.memory).is_some_and(|(shm, memory)| shm.0 > memory.0) {
            let error = Error::input(
                "`shm` is larger than `memory`, and the files in /dev/shm count as memory",
            );
            return self.fail_at(&["limits", "shm"], error);
        }
        if self.limits.open_files.is_some_and(|count| count.get() < 64) {
            return self.fail_at(
                &["limits", "open-files"],
                Error::input("a worker needs at least 64 open files"),
            );
        }
        if self
            .cpu
            .sve_bits
            .is_some_and(|bits| !(128..=2048).contains(&bits) || !bits.is_power_of_two())
        {
            let error = Error::input("SVE's vectors have 128, 256, 512, 1024 or 2048 bits");
            return self.fail_at(&["cpu", "sve-bits"], error);
        }
        Ok(())
    }

    fn validate_secrets(&self) -> Result<()> {
        let mut seen = Vec::new();
        for (index, secret) in self.secrets.iter().enumerate() {
            let error = match secret.delivery() {
                Err(error) => error,
                Ok(delivery) if seen.contains(&delivery) => {
                    Error::input("two secrets have the same `variable` or `file`")
                }
                Ok(Delivery::Variable(name)) if self.env.contains_key(&name) => {
                    Error::input(format!("`{name}` is both in `env` and a secret"))
                }
                Ok(delivery) => {
                    seen.push(delivery);
                    continue;
                }
            };
            return self.fail_at(&["secrets", &index.to_string()], error);
        }
        Ok(())
    }

    fn validate_script(&self, script: &ScriptFile) -> Result<()> {
        if self.toolchain.is_some() || self.compile_only {
            let message = "a profile's script runs whole, so `script` cannot be combined with `toolchain` or `compile-only`";
            return self.fail_at(&["script"], Error::input(message));
        }
        match script {
            ScriptFile::Own(_) => Ok(()),
            ScriptFile::Upstream(it) => self.require_source(&it.source, &["script", "source"]),
        }
    }

    fn validate_build(&self) -> Result<()> {
        let (build, has_gpu_checks) = (&self.build, self.gpu_checks().next().is_some());
        let has_later_tests = has_gpu_checks || !self.test_suite.is_empty();
        if self.uses(LLVM) && !self.sources.keys().any(|name| &**name == LLVM) {
            let error = Error::input("the profile has nothing to run")
                .hint("give it `[sources.llvm]`, a `script`, or `extends = \"llvm\"`");
            self.fail_at(&[], error)
        } else if let Some(name) = ONLY_RUNTIMES.iter().find(|name| build.projects.has(name)) {
            let error = Error::input(format!(
                "{name} must be built by the new clang, so it cannot be in `projects`"
            ));
            self.fail_at(&["build", "projects"], error.hint("move it to `runtimes`"))
        } else if !build.gpu_runtimes.is_empty() && self.sdk_kind().is_none() {
            let error = Error::input(
                "`gpu-runtimes` needs a `[gpu]` table, whose vendor determines the triple and must be amd or nvidia",
            );
            self.fail_at(&["build", "gpu-runtimes"], error)
        } else if let Some(back_end) = self.missing_back_end() {
            let error = Error::input(format!("the GPU's tests need the target {back_end}"));
            self.fail_at(&["build", "targets"], error)
        } else if !(1..=2).contains(&build.stages) {
            self.fail_at(&["build", "stages"], Error::input("a build has 1 stage or 2"))
        } else if self.toolchain.is_some() && !has_later_tests {
            let error = Error::input("all of the profile's tests need LLVM's own build tree")
                .hint("a toolchain can be tested by a `[[test-suite]]`, or with --smoke");
            self.fail_at(&["toolchain"], error)
        } else if self.toolchain.is_none()
            && build.install.is_empty()
            && (has_later_tests || build.stages > 1)
        {
            let error = Error::input("later steps need the new compiler, and nothing installs it");
            self.fail_at(&["build", "install"], error)
        } else {
            Ok(())
        }
    }

    fn missing_back_end(&self) -> Option<&str> {
        let needed = self.sdk_kind()?.back_end();
        let targets = self.build.back_ends();
        let has_it = targets.is_empty() || targets.iter().any(|it| [needed, "all"].contains(it));
        (!has_it && self.toolchain.is_none() && self.has_gpu_tests()).then_some(needed)
    }

    fn validate_checks(&self) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (index, check) in self.check.iter().enumerate() {
            let message = match (&check.target, &check.lit) {
                (Some(_), Some(_)) | (None, None) => {
                    "a check needs either a `target` or a `lit` directory".to_owned()
                }
                (Some(what), _) | (_, Some(what)) if !seen.insert(what) => {
                    format!("`{what}` is checked twice")
                }
                _ if !check.cmake.is_empty() && self.runtime_of(check).is_none() => {
                    "this check runs in LLVM's build tree, whose options are `build.cmake`".into()
                }
                _ => continue,
            };
            return self.fail_at(&["check", &index.to_string()], Error::input(message));
        }
        Ok(())
    }

    fn validate_suites(&self) -> Result<()> {
        let mut seen = BTreeSet::new();
        for (index, suite) in self.test_suite.iter().enumerate() {
            let keys = ["test-suite", &index.to_string()];
            suite.sources().try_for_each(|source| self.require_source(source, &keys))?;
            let error = match (suite.external, &self.gpu) {
                _ if !seen.insert(&suite.name) => {
                    Error::input(format!("two test-suite stages are called `{}`", suite.name))
                        .hint("give each a `name`")
                }
                (Some(external), None) => {
                    Error::input(format!("the {external} tests need a `[gpu]`"))
                }
                (Some(external), Some(gpu)) if !external.runs_on(gpu.vendor) => {
                    Error::input(format!("the {external} tests cannot run on {} GPUs", gpu.vendor))
                }
                _ => continue,
            };
            return self.fail_at(&keys, error);
        }
        Ok(())
    }

    fn require_source(&self, source: &str, keys: &[&str]) -> Result<()> {
        let known: Vec<&str> = self.sources.keys().map(|name| &**name).collect();
        if known.contains(&source) {
            return Ok(());
        }
        let hint = (!known.is_empty()).then(|| ui::choices(source, &known));
        self.fail_at(keys, Error::input(format!("there is no `[sources.{source}]`")).hint_if(hint))
    }

    fn fail_at(&self, keys: &[&str], error: Error) -> Result<()> {
        Err(error.at(self.place_of(keys)))
    }
}
