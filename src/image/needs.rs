//! Checks that an image has the programs that a run or a long-lived worker needs. An image that is built
//! from a distribution's packages always has the basic programs, but a base image may lack them.

use super::{Builder, Lock};
use crate::apt::{Package, compare_versions};
use crate::config::Name;
use crate::error::{Error, Result};
use crate::ui;

pub const WORKER_PACKAGE: &str = "buildbot-worker";
/// The agent extends classes that older versions of Buildbot's worker lack.
const OLDEST_WORKER: &str = "3.7";

/// The programs that the launcher of a run and the agent's checks call.
const PROGRAMS: &str = "cat chmod cut find grep mkfifo rm sed sha256sum sleep tee timeout";

/// Prints one line for each thing that is missing, and then `checked`. `$0` is the agent's Python, if
/// any.
const SCRIPT: &str = r#"((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || echo 'bash 4.4 or newer'
for program; do command -v "$program" >/dev/null || echo "$program"; done
if [[ " $* " == *" python3 "* ]]; then python3 -c 'import psutil' 2>/dev/null || echo 'psutil for python3'; fi
if [[ $0 ]]; then
  if ! "$0" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
    echo "Python 3.9 or newer at \`$0\`"
  elif ! "$0" -c 'from buildbot_worker.pb import ProtocolCommandPb' 2>/dev/null; then
    echo "buildbot-worker 3.7 or newer for \`$0\`"
  fi
fi
echo checked"#;

impl Lock {
    /// Fails if Buildbot's worker comes from a package that is too old for the agent.
    pub fn require_supported_buildbot(&self, name: &Name) -> Result<()> {
        let is_old = |package: &&Package| {
            package.name == WORKER_PACKAGE
                && compare_versions(&package.version, OLDEST_WORKER).is_lt()
        };
        match self.packages.iter().find(is_old) {
            Some(Package { version, .. }) if !self.has_wheel(WORKER_PACKAGE) => Err(Error::input(format!(
                "the image `{name}` has {WORKER_PACKAGE} {version}, and a worker needs {OLDEST_WORKER} or newer"
            ))
            .hint(format!("take {WORKER_PACKAGE} from `pip` instead of `packages`"))),
            _ => Ok(()),
        }
    }
}

impl Builder<'_> {
    /// Fails, and names what is missing, unless the image can run a pipeline. With `runs_agent`, the
    /// image must also be able to run Buildbot's worker. `tools` lists further programs that the image
    /// must have.
    pub async fn require_programs(
        &self,
        name: &Name,
        tag: &str,
        lock: &Lock,
        runs_agent: bool,
        tools: &[&str],
    ) -> Result<()> {
        let python = if runs_agent { lock.image.python() } else { "" };
        let words = ["/bin/bash", "-c", SCRIPT, python]
            .into_iter()
            .chain(PROGRAMS.split(' '))
            .chain(tools.iter().copied());
        let output = self.output_of(tag, words.map(String::from).collect()).await?;
        let mut missing = Vec::from_iter(output.lines().map(ui::sanitize_line));
        match (missing.pop().as_deref(), missing.is_empty()) {
            (Some("checked"), true) => Ok(()),
            (Some("checked"), false) => Err(Error::input(format!("the image `{name}` lacks {}", ui::list(missing)))
                .hint("add what is missing with `packages`, `pip` or `[[file]]`; `python` names another interpreter")),
            _ => Err(Error::input(format!("bash does not run in the image `{name}`:\n{}", ui::quote_end(output.as_bytes(), 5)))),
        }
    }
}
