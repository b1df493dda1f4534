//! A lab with long-lived workers.

use std::sync::OnceLock;

use serde_json::Value;

use super::{Lab, Master, docker, free_port, wait_until};

/// The workers' script. A build of the revision `held` runs until `release` is called. The script has no
/// `#!` line, because a user's script may lack one.
const SCRIPT: &str = r#"echo "machine=$(uname -m) nodes=$(echo /dev/dri/*) version=$VERSION"
if [[ $BUILDBOT_BUILDERNAME ]]; then python -c 'import psutil' && ccache --version || exit; fi
if [[ $BUILDBOT_REVISION == held ]]; then
  touch /tmp/held
  until rm /tmp/released 2>/dev/null; do sleep 0.1; done
fi
if [[ $BUILDBOT_REVISION == slow ]]; then sleep 1.5; fi
if [[ $BUILDBOT_REVISION == red ]]; then echo @@@STEP_FAILURE@@@; fi
"#;

impl Lab {
    pub const WORKER_PACKAGES: &str = "packages = ['buildbot-worker', 'ccache', 'python3-psutil']";

    /// Returns a lab whose `lab.toml` lists the workers `@-0` and so on, each with a password file. The
    /// keys in `profile` are added to the workers' profile.
    pub fn with_workers(count: usize, profile: &str) -> Self {
        static LOCK: OnceLock<String> = OnceLock::new();
        let lab = Self::new();
        lab.and_built(
            "agent",
            &format!("distro = 'debian:trixie'\n{}", Self::WORKER_PACKAGES),
            &LOCK,
        );
        let names = Vec::from_iter((0..count).map(|index| lab.worker(index)));
        for name in &names {
            lab.write(&format!("secrets/{name}"), format!("{}\r\n", lab.password()));
        }
        let file = format!(
            "name = '{0}'\nadmin = 'Lab Admin <admin@example.org>'\nmaster = '127.0.0.1:{1}'\n\
             deployed-url = 'https://example.org/deployed/'\n\n\
             [[workers]]\nprofile = '{0}'\nnames = {names:?}\npassword-file = 'secrets/{{name}}'\n\
             env.VERSION = 0\n",
            lab.name,
            free_port()
        );
        lab.write("profiles/@.toml", format!("image = 'agent'\nscript = 'bot.sh'\n{profile}"));
        lab.write("profiles/bot.sh", SCRIPT).write("lab.toml", file);
        lab
    }

    pub fn worker(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    pub fn password(&self) -> String {
        format!("s3cret'$é-{}", self.name.replace("test", "pass"))
    }

    pub fn edit(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "`{old}` is not in:\n{text}");
        self.write(path, text.replace(old, new))
    }

    /// Returns the ids of the lab's worker containers, running or not.
    pub fn containers(&self) -> Vec<String> {
        let mine =
            format!("--filter label=botyard.kind=worker --filter label=botyard.lab={}", self.name);
        docker(&format!("ps --all --quiet {mine}")).ok().stdout.lines().map(str::to_owned).collect()
    }

    pub fn container(&self, index: usize) -> String {
        let its = format!("ps --all --quiet --filter label=botyard.worker={}", self.worker(index));
        docker(&its).ok().stdout.trim().to_owned()
    }

    /// Returns the array `workers` from the output of `status --json`.
    pub fn status(&self, options: &str) -> Vec<Value> {
        self.run(&format!("status --json {options}")).ok().json()["workers"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn states(&self, options: &str) -> Vec<String> {
        self.status(options).iter().map(|it| it["state"].as_str().unwrap().to_owned()).collect()
    }

    /// Starts a build on a worker, and returns the request's number. The build runs until `release`.
    pub fn hold(&self, master: &Master, index: usize) -> u64 {
        let request = master.request(&self.worker(index), "held");
        let began = format!("exec {} rm /tmp/held", self.container(index));
        wait_until("the build has begun", || docker(&began).status == Some(0));
        request
    }

    pub fn release(&self, index: usize) {
        docker(&format!("exec {} touch /tmp/released", self.container(index))).ok();
    }

    pub fn is_asked_to_leave(&self, index: usize) -> bool {
        docker(&format!("logs {}", self.container(index))).stdout.contains("we want to shutdown")
    }
}
