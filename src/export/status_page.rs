//! A lab's status as one self-contained HTML page without JavaScript.

use std::collections::{BTreeMap, BTreeSet};

use bytesize::ByteSize;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::config::{Address, Name};
use crate::error::Error;
use crate::fleet::rollout::RolloutOverview;
use crate::fleet::{BuildResult, LabStatus, RecentBuild, WorkerState, WorkerStatus};
use crate::host::Gpu;
use crate::ui::{self, printable};

const STYLE: &str = include_str!("status_page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const RELOAD_SECONDS: u32 = 10;
const MOST_HISTORY_ENTRIES: usize = 5;

/// The look of each result of a build: its CSS class, a symbol that does not rely on colour, and its meaning.
fn appearance(result: BuildResult) -> (&'static str, &'static str, &'static str) {
    match result {
        BuildResult::Running => ("running", "…", "running"),
        BuildResult::Passed => ("passed", "✓", "no step failed"),
        BuildResult::Failed => ("broken", "✗", "a step failed"),
        BuildResult::Blamed => ("broken", "✗", "the revision caused faults on two GPUs"),
        BuildResult::Retried => {
            ("retried", "↻", "the machine was at fault, and the build ran again")
        }
        BuildResult::Abandoned => ("abandoned", "!", "the machine was at fault in every attempt"),
        BuildResult::Lost => ("lost", "?", "the worker left during the build"),
    }
}

pub struct Page<'a> {
    pub lab: &'a Name,
    pub status: &'a LabStatus,
    pub failures: &'a BTreeMap<Address, Error>,
    pub rollouts: &'a RolloutOverview,
    pub time: Timestamp,
    /// Whether the browser should load the file again now and then.
    pub reloads: bool,
}

impl Page<'_> {
    pub fn render(&self) -> String {
        let workers = &self.status.workers;
        let count = |word: &str| workers.iter().filter(|it| it.state.word() == word).count();
        let title = format!(
            "{}: {} of {} in service",
            self.lab,
            count("attached") + count("building"),
            ui::count(workers.len(), "worker")
        );
        let hosts = workers
            .iter()
            .map(|worker| &worker.host)
            .chain(self.status.gpus.keys())
            .chain(self.failures.keys());
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    @if self.reloads { meta http-equiv="refresh" content=(RELOAD_SECONDS); }
                    title { (title) }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { (title) }
                    p {
                        @for word in WorkerState::WORDS.into_iter().filter(|word| count(word) > 0) {
                            span .state.(word) { (count(word)) " " (word) } " "
                        }
                        span .quiet { "at " (self.time.strftime("%F %T UTC")) }
                    }
                    (self.problems())
                    (self.rollout())
                    @for host in BTreeSet::from_iter(hosts) { (self.host(host)) }
                    (self.history())
                    (legend(workers))
                }
            }
        };
        page.into_string()
    }

    fn problems(&self) -> Markup {
        let of_hosts = self
            .failures
            .iter()
            .map(|(host, error)| html! { b { (host) } ": " (printable(&error.to_string())) });
        let of_workers = self.status.workers.iter().filter_map(|worker| {
            let problem = match &worker.state {
                WorkerState::Failed(_, detail) => format!("has failed: {detail}"),
                WorkerState::Quarantined(why) if why.stays_out => format!("is quarantined until it is restarted: {}", why.detail),
                WorkerState::Quarantined(why) => format!("is quarantined: {}", why.detail),
                _ => return None,
            };
            Some(html! { a href={ "#" (worker.name) } { b { (worker.name) } } " " (printable(&problem)) })
        });
        let problems = Vec::from_iter(of_hosts.chain(of_workers));
        html! { @if !problems.is_empty() { ul .problems { @for problem in problems { li { (problem) } } } } }
    }

    fn rollout(&self) -> Markup {
        html! {
            @if let Some(rollout) = &self.rollouts.rollout {
                p .rollout {
                    b { "Rolling " (printable(&rollout.heading())) } ": "
                    (if self.rollouts.is_running { "under way" } else { "paused" })
                    ", begun by " (printable(&rollout.who)) " at " (rollout.began.strftime("%F %R UTC"))
                }
            }
        }
    }

    fn host(&self, host: &Address) -> Markup {
        let workers = Vec::from_iter(self.status.workers.iter().filter(|it| it.host == *host));
        let gpus = self.status.gpus.get(host).map_or(&[][..], Vec::as_slice);
        let runs_on = |worker: &WorkerStatus, gpu: &Gpu| worker.gpu.as_ref() == Some(&gpu.id);
        let unused = gpus.iter().filter(|gpu| !workers.iter().any(|worker| runs_on(worker, gpu)));
        html! {
            h2 { (host) " " span .quiet { (ui::count(workers.len(), "worker")) @if !gpus.is_empty() { ", " (ui::count(gpus.len(), "GPU")) } } }
            div .wide { table {
                tr { @for heading in ["Worker", "State", "GPU", "Image", "Recent builds", "Free disk", "ccache"] { th { (heading) } } }
                @for worker in &workers { (self.worker(worker, gpus.iter().find(|gpu| runs_on(worker, gpu)))) }
                @for gpu in unused {
                    tr .quiet {
                        td { "no worker" } td {}
                        td colspan="5" { code { (gpu.id) } " " (model(gpu)) @if let Some(problem) = &gpu.problem { div .alert { (printable(&problem.to_string())) } } }
                    }
                }
            } }
        }
    }

    fn worker(&self, worker: &WorkerStatus, gpu: Option<&Gpu>) -> Markup {
        let member =
            self.rollouts.rollout.as_ref().and_then(|rollout| rollout.member(&worker.name));
        let differences = worker.differences.as_ref().filter(|aspects| !aspects.is_empty());
        html! {
            tr #(worker.name) {
                td { b { (worker.name) } }
                td {
                    span .state.(worker.state.word()) { (worker.state.word()) }
                    @if let Some(builder) = &worker.builder { " " span .quiet { (printable(builder)) } }
                }
                td {
                    @if let Some(id) = &worker.gpu { code { (printable(id)) } " " }
                    @if let Some(gpu) = gpu { span .quiet { (model(gpu)) } }
                    @if let Some(errors) = worker.errors.describe() { div .alert { (errors) } }
                }
                td {
                    @if let Some(image) = &worker.image { code { (printable(image)) } " " }
                    span .quiet { (member.map(|it| it.progress.describe()).or(worker.image_reason_word()).unwrap_or_default()) }
                    @if let Some(aspects) = differences { div .alert { "differs in " (ui::list(aspects)) } }
                }
                td .builds { @for recent in &worker.builds { (build(recent)) } }
                td .number { @if let Some(bytes) = worker.free_disk { (ByteSize(bytes)) } }
                td .number { @if let Some(rate) = worker.hit_rate() { (format!("{:.0}%", 100.0 * rate)) } }
            }
        }
    }

    fn history(&self) -> Markup {
        html! {
            @if !self.rollouts.history.is_empty() {
                h2 { "Past rollouts" }
                ul {
                    @for entry in self.rollouts.history.iter().rev().take(MOST_HISTORY_ENTRIES) {
                        li {
                            span .quiet { (entry.ended.strftime("%F %R UTC")) } " "
                            (printable(&format!("{} {entry}", entry.who)))
                            @if let Some(why) = &entry.why { ": " (printable(why)) }
                        }
                    }
                }
            }
        }
    }
}

fn model(gpu: &Gpu) -> String {
    let words = gpu.arch.iter().map(ToString::to_string).chain(gpu.model.clone());
    printable(&Vec::from_iter(words).join(" "))
}

fn build(RecentBuild { builder, revision, started, seconds, result }: &RecentBuild) -> Markup {
    let (class, symbol, meaning) = appearance(*result);
    let revision = String::from_iter(revision.iter().map(|revision| format!(" at {revision:.12}")));
    let title = format!(
        "{builder}{revision}\n{}, {}\n{meaning}",
        started.strftime("%F %R UTC"),
        ui::duration(*seconds as f64)
    );
    html! { span .build.(class) title=(printable(&title)) { (symbol) } }
}

/// Explains the symbols that the page uses.
fn legend(workers: &[WorkerStatus]) -> Markup {
    let builds = workers.iter().flat_map(|worker| &worker.builds);
    let used = BTreeSet::from_iter(builds.map(|build| appearance(build.result)));
    html! {
        @if !used.is_empty() {
            p .legend.quiet {
                "Builds, newest first: "
                @for (class, symbol, meaning) in used { span { span .build.(class) { (symbol) } " " (meaning) } " " }
            }
        }
    }
}
