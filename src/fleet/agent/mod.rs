//! The agent's files, settings and environment variables. The agent is `agent.py`, which runs Buildbot's
//! worker in each container. A Kubernetes pod gets the same settings as a container that `up` starts.

mod protocol;
mod variables;

use std::collections::BTreeMap;
use std::path::Path;

pub use protocol::{
    AgentReport, BuildResult, FailureReason, LINES_BETWEEN_REPORTS, Phase, Quarantine,
    QuarantineReason, RecentBuild, ask_to_leave, is_report,
};
use serde_json::{Value, json};

pub use self::variables::{VariableChanges, add_worker_variables, changes_for_extra, provenance};
use crate::config::{Delivery, Image, Master, Name, WorkerName};
use crate::host::COUNTERS;
use crate::image::WORK;
use crate::redact::MIN_SECRET_LENGTH;
use crate::run::secrets;
use crate::worker::{ARCHIVES, Share, extra_script};

macro_rules! modules {
    ($($name:literal,)*) => { [$(($name, include_str!($name))),*] };
}

/// The name and the text of each of the agent's Python files.
pub const MODULES: [(&str, &str); 17] = modules![
    "agent.py",
    "breaker.py",
    "commands.py",
    "counters.py",
    "device.py",
    "disk.py",
    "extras.py",
    "guard.py",
    "history.py",
    "leftovers.py",
    "machine.py",
    "notify.py",
    "report.py",
    "session.py",
    "settings.py",
    "step_secrets.py",
    "tasks.py",
];
/// The shell command that starts the agent, with the image's Python as `$0`. Upstream's builders call `python`,
/// which Debian puts in a separate package. The command therefore adds `/botyard/bin`, which has a
/// `python`, to `PATH`.
pub const LAUNCH: &str = r#"PATH=$PATH:/botyard/bin exec "$0" /botyard/agent/agent.py"#;

/// A prefix for a command line. The prefix runs the command with the `PATH` that a build step has.
pub const WITH_STEP_PATH: [&str; 4] =
    ["/bin/sh", "-c", r#"PATH=$PATH:/botyard/bin exec "$@""#, "sh"];

/// The mount point of the volume that a lab's workers on one host share, and the directory there in
/// which each worker stores its recent builds.
pub const SHARED: &str = "/botyard/shared";
pub const BUILDS: &str = "builds";
/// The value of the shared volume's `Label::Kind`.
pub const SHARED_VOLUME: &str = "shared";

/// Pairs of a name and a text: variables, or the files of Buildbot's `info/` directory.
pub type NamedTexts = Vec<(&'static str, String)>;

/// Returns the text of `/botyard/bin/python`. A link would not do, because a virtual environment's
/// interpreter finds its packages by the path under which it was started.
pub fn python_command(image: &Image) -> String {
    let python = shlex::try_quote(image.python()).expect("a line holds no NUL");
    format!("#!/bin/sh\nexec \"$(PATH=${{PATH%:/botyard/bin}} command -v {python})\" \"$@\"\n")
}

/// The content of `settings.json`.
pub struct Settings<'a> {
    pub lab: &'a Name,
    pub name: &'a WorkerName,
    pub master: &'a Master,
    pub share: &'a Share,
    pub secrets: &'a [Delivery],
    /// The files of Buildbot's `info/` directory.
    pub info: &'a NamedTexts,
    /// The profiles in the group's `also`.
    pub extras: &'a BTreeMap<Name, VariableChanges>,
}

impl Settings<'_> {
    pub fn to_json(&self) -> Value {
        let Self { lab, name, master, share, .. } = self;
        let info =
            BTreeMap::from_iter(self.info.iter().map(|(file, text)| (file.to_lowercase(), text)));
        let secret = |delivery: &Delivery| {
            let (directory, path) = secrets::place(delivery);
            let variable = if let Delivery::Variable(name) = delivery { Some(name) } else { None };
            json!({"path": Path::new(directory).join(path), "variable": variable})
        };
        json!({
            "secrets": Vec::from_iter(self.secrets.iter().map(secret)),
            "extras": BTreeMap::from_iter(self.extras.iter().map(|(name, changes)| (extra_script(name), changes))),
            "shortest_secret": MIN_SECRET_LENGTH,
            "lab": lab,
            "name": name,
            "host": master.host,
            "port": master.port,
            "cores": share.cpus.0.len(),
            "memory": share.memory,
            "work": WORK,
            "archives": ARCHIVES,
            "history": format!("{SHARED}/{BUILDS}"),
            "counters": COUNTERS,
            "info": info,
            "report_prefix": protocol::REPORT_PREFIX,
            "lines_between_reports": LINES_BETWEEN_REPORTS,
        })
    }
}
