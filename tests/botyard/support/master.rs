//! A real Buildbot master on loopback, from the `master.cfg` that a lab exports.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Lab, Outcome, wait_until};

/// `scripts/setup` installs Buildbot at this path.
const BUILDBOT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../python/bin/buildbot");

/// Returns a free port. The port is below the kernel's ephemeral range, so it stays free until the
/// caller uses it.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 12_000 + (std::process::id() % 100) as u16 * 200;
    let candidates = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Ordering::Relaxed));
    candidates.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Master {
    folder: PathBuf,
    web: String,
    process: Child,
}

impl Master {
    /// Buildbot's numbers for a build's results.
    pub const GREEN: u64 = 0;
    pub const RED: u64 = 2;
    pub const EXCEPTION: u64 = 4;
    pub const RETRY: u64 = 5;

    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, "")
    }

    /// Starts a master, with `more` appended to the exported `master.cfg`.
    pub fn start_with(lab: &Lab, more: &str) -> Self {
        Self::start_exported(lab, "", more)
    }

    /// Like `start_with`, and passes `options` to `export`.
    pub fn start_exported(lab: &Lab, options: &str, more: &str) -> Self {
        let (folder, web) = (lab.path("master"), format!("127.0.0.1:{}", free_port()));
        lab.write(
            "master/master.cfg",
            lab.run(&format!("export buildbot --master --web {web} {options}")).ok().stdout + more,
        );
        Outcome::of(Command::new(BUILDBOT).arg("create-master").arg(&folder)).ok();
        let mut master = Self { process: Self::spawn(&folder), folder, web };
        master.wait_for_start();
        master
    }

    /// Kills the master and starts it again, as after a crash.
    pub fn restart(&mut self) {
        self.stop();
        self.process = Self::spawn(&self.folder);
        self.wait_for_start();
    }

    fn stop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    fn spawn(folder: &Path) -> Child {
        fs::write(folder.join("twistd.log"), "").unwrap();
        Command::new(BUILDBOT).args(["start", "--nodaemon"]).arg(folder).spawn().unwrap()
    }

    /// Returns the master's log since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("twistd.log")).unwrap()
    }

    fn wait_for_start(&mut self) {
        wait_until("the master runs", || {
            let log = self.log();
            assert!(self.process.try_wait().unwrap().is_none(), "{log}");
            log.contains("BuildMaster is running")
        });
    }

    fn curl(&self, path: &str, options: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*"]).args(options);
        Outcome::of(curl.arg(format!("http://{}/api/v2/{path}", self.web))).ok().stdout
    }

    /// Returns the quoted URL of a build's web page. `number` counts the builds of the only builder.
    pub fn page(&self, number: u64) -> String {
        format!("'http://{}/#/builders/1/builds/{number}'", self.web)
    }

    /// Returns the items of a collection in the REST API.
    pub fn list(&self, path: &str) -> Vec<Value> {
        let answer: Value = serde_json::from_str(&self.curl(path, &[])).unwrap();
        answer[path.rsplit('/').next().unwrap().split('?').next().unwrap()]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn worker(&self, name: &str) -> Value {
        self.list("workers").into_iter().find(|worker| worker["name"] == name).unwrap()
    }

    /// After a crash, a master still lists the workers that were attached before the crash.
    pub fn is_attached(&self, name: &str) -> bool {
        self.worker(name)["connected_to"] != json!([])
    }

    /// Requests a build from the only builder, and returns the request's number. The build runs on
    /// `worker`, or on any worker if `worker` is empty.
    pub fn request(&self, worker: &str, revision: &str) -> u64 {
        self.request_from(1, worker, revision)
    }

    /// Requests a build from the builder with this name.
    pub fn request_builder(&self, name: &str) -> u64 {
        let builder =
            self.list("builders").into_iter().find(|builder| builder["name"] == name).unwrap();
        self.request_from(builder["builderid"].as_u64().unwrap(), "", "")
    }

    fn request_from(&self, builder: u64, worker: &str, revision: &str) -> u64 {
        let mut params = json!({"builderid": builder.to_string(), "revision": revision});
        if !worker.is_empty() {
            params["workername"] = worker.into();
        }
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "force", "params": params});
        let answer = self.curl("forceschedulers/force", &["--json", &call.to_string()]);
        serde_json::from_str::<Value>(&answer).unwrap()["result"][1][builder.to_string()]
            .as_u64()
            .expect(&answer)
    }

    /// Returns a request's builds. There can be several, because the master retries a build that is lost.
    pub fn builds(&self, request: u64) -> Vec<Value> {
        self.list(&format!("buildrequests/{request}/builds"))
    }

    /// Waits until the master has finished with a request, and returns the result of each attempt.
    pub fn attempts(&self, request: u64) -> Vec<u64> {
        wait_until("the request is complete", || {
            self.list(&format!("buildrequests?buildrequestid={request}"))[0]["complete"] == true
        });
        self.builds(request).iter().map(|build| build["results"].as_u64().unwrap()).collect()
    }

    /// Requests ten builds at once, and asserts that each is green in the end.
    #[track_caller]
    pub fn passes_ten_builds(&self) {
        for request in [(); 10].map(|()| self.request("", "")) {
            let attempts = self.attempts(request);
            let (last, earlier) = attempts.split_last().unwrap();
            assert!(
                *last == Self::GREEN && earlier.iter().all(|it| *it == Self::RETRY),
                "{attempts:?}"
            );
        }
    }

    /// Waits for the request's first build to end. Returns Buildbot's result (0 is green) and the log.
    pub fn finish(&self, request: u64) -> (u64, String) {
        wait_until("the build ends", || {
            self.builds(request).first().is_some_and(|it| it["complete"] == true)
        });
        let build = &self.builds(request)[0];
        let logs = self.list(&format!("builds/{}/steps/pipeline/logs", build["buildid"]));
        (
            build["results"].as_u64().unwrap(),
            self.curl(&format!("logs/{}/raw", logs[0]["logid"]), &[]),
        )
    }

    /// Keeps a build request queued while `work` runs, and asserts that every build ends green. Returns
    /// the smallest number of workers that were attached at any one time.
    #[track_caller]
    pub fn keeps_busy(&self, work: impl FnOnce() + Send) -> usize {
        let mut fewest = usize::MAX;
        std::thread::scope(|scope| {
            let work = scope.spawn(work);
            while !work.is_finished() {
                if self.list("buildrequests?claimed=false").is_empty() {
                    self.request("", "slow");
                }
                fewest = fewest.min(
                    self.list("workers")
                        .iter()
                        .filter(|it| it["connected_to"] != json!([]))
                        .count(),
                );
                std::thread::sleep(Duration::from_millis(250));
            }
        });
        // The queued request may become a build between two polls, so one poll both waits for the builds
        // and reads their results.
        let mut results = Vec::new();
        wait_until("the builds have ended", || {
            results = self.list("builds").into_iter().map(|it| it["results"].clone()).collect();
            !results.contains(&Value::Null)
        });
        assert!(!results.is_empty() && results.iter().all(|it| it == 0), "{results:?}");
        fewest
    }

    #[track_caller]
    pub fn passes(&self, request: u64) -> String {
        let (result, log) = self.finish(request);
        assert_eq!(result, 0, "{log}");
        log
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.stop();
    }
}
