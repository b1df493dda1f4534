//! Renders records as one self-contained HTML page without JavaScript.

use std::collections::{BTreeMap, BTreeSet};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Ending, Record, Revision, without_version};
use crate::pipeline::{Status, Test, failed_steps};
use crate::redact;
use crate::ui::{self, printable};

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// A record, and its path.
pub type RecordWithPath = (Record, String);

/// The index of a run, and one of its SDKs.
type Column<'a> = (usize, Option<&'a str>);

/// One test's results on every device and with every SDK.
struct Row<'a> {
    step: &'a str,
    name: String,
    cells: BTreeMap<Column<'a>, &'a Test>,
}

/// Renders the page. `unfinished` lists the folders of the workers that left a log and no record.
pub fn document(runs: &[RecordWithPath], unfinished: &[String]) -> String {
    let (failed, others): (Vec<Row>, Vec<Row>) =
        rows(runs).partition(|row| row.cells.values().any(|test| test.failed()));
    let columns = failed.iter().chain(&others).flat_map(|row| row.cells.keys().copied()).collect();
    let red = runs.iter().filter(|(record, _)| !record.passed).count();
    let profiles = ui::list(BTreeSet::from_iter(runs.iter().map(|(it, _)| &it.profile_name)));
    let profiles = if runs.is_empty() { "The run".to_owned() } else { profiles };
    let all = ui::count(runs.len() + unfinished.len(), "run");
    let title = match red {
        0 if !unfinished.is_empty() => {
            format!("{profiles} did not finish in {} of {all}", unfinished.len())
        }
        0 if runs.iter().any(|(it, _)| it.compile_only)
            && others.iter().all(Row::only_compiled) =>
        {
            format!("{profiles} passed (compile only)")
        }
        0 => format!("{profiles} passed"),
        _ => format!("{profiles} failed in {red} of {all}"),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 .red[red + unfinished.len() > 0] { (title) }
                @for folder in unfinished {
                    p.red { "Unfinished: the worker in " (folder) " left a log and no record." }
                }
                @for line in BTreeSet::from_iter(runs.iter().map(|(it, _)| inputs(it))) {
                    p.quiet { (line) }
                }
                @if !failed.is_empty() {
                    h2 { (ui::count(failed.len(), "failed test")) }
                    (grid(runs, &columns, &failed))
                }
                @if !others.is_empty() {
                    details open[others.len() <= 50] {
                        summary { h2 { (ui::count(others.len(), "test")) " with no failure" } }
                        (grid(runs, &columns, &others))
                    }
                }
                h2 { "Steps" }
                (timeline(runs))
                @if !failed.is_empty() { h2 { "Output" } }
                @for (index, row) in failed.iter().enumerate() { (outputs(runs, index, row)) }
                h2 { "To reproduce" }
                @for (record, path) in runs.iter().filter(|(it, _)| red == 0 || !it.passed) {
                    p.quiet { (record.device()) }
                    pre { "botyard reproduce " (shlex::try_quote(path).unwrap_or_default()) }
                }
            }
        }
    };
    redact::masked(ui::without_controls(&page.into_string()))
}

impl Row<'_> {
    fn only_compiled(&self) -> bool {
        self.cells.values().all(|test| test.compile_only)
    }
}

fn rows(runs: &[RecordWithPath]) -> impl Iterator<Item = Row<'_>> {
    let mut rows: BTreeMap<_, BTreeMap<_, &Test>> = BTreeMap::new();
    for (index, (record, _)) in runs.iter().enumerate() {
        for test in &record.tests {
            let key = (&*test.step, without_version(&test.name, test.sdk.as_deref()));
            let cell =
                rows.entry(key).or_default().entry((index, test.sdk.as_deref())).or_insert(test);
            *cell = std::cmp::max_by_key(test, *cell, |it| it.severity());
        }
    }
    rows.into_iter().map(|((step, name), cells)| Row { step, name, cells })
}

fn inputs(Record { image, sources, host, .. }: &Record) -> String {
    let source = |(name, it): (_, &Revision)| {
        Some(format!(", {name} {}", it.commit.as_ref().or(it.version.as_ref())?))
    };
    format!("{} on {}{}", image.tag, host.name, String::from_iter(sources.iter().flat_map(source)))
}

fn grid(runs: &[RecordWithPath], columns: &BTreeSet<Column>, rows: &[Row]) -> Markup {
    let columns = Vec::from_iter(columns);
    html! {
        div.wide { table {
            tr {
                th rowspan="2" { "Test" }
                @for device in columns.chunk_by(|left, right| left.0 == right.0) {
                    th colspan=(device.len()) { (runs[device[0].0].0.device()) }
                }
            }
            tr { @for (_, sdk) in &columns { th.quiet { (sdk.unwrap_or_default()) } } }
            @for (index, row) in rows.iter().enumerate() {
                tr {
                    td.name { (printable(&row.name)) " " span.quiet { (row.step) } }
                    @for column in &columns {
                        @match row.cells.get(column) {
                            Some(test) if test.failed() => td.bad { a href={ "#test-" (index) } { (test.code) } },
                            Some(test) if test.passed() && test.compile_only => td.warnings { "built" },
                            Some(test) if test.passed() => td.good { (test.code.to_lowercase()) },
                            Some(test) => td.quiet title=(test.code) { "skip" },
                            None => td {},
                        }
                    }
                }
            }
        } }
    }
}

fn timeline(runs: &[RecordWithPath]) -> Markup {
    let longest = runs.iter().map(|(record, _)| record.seconds).fold(0.001, f64::max);
    html! {
        @for (record, _) in runs {
            p { b { (record.device()) } ": " (console::strip_ansi_codes(&record.headline())) }
            div.steps {
                @for step in &record.steps {
                    @let class = match step.status {
                        Status::Success => "good",
                        Status::Warnings => "warnings",
                        Status::Failure | Status::Exception => "bad",
                    };
                    @let label = format!("{} {}", step.name, ui::duration(step.seconds));
                    span class=(class) title=(label)
                        style=(format!("width: {:.2}%", 100.0 * step.seconds / longest)) { (label) }
                }
            }
            @if !matches!(record.ending, Ending::Exited { .. }) { p.red.small { (record.ending) } }
            @if record.out_of_memory { p.red.small { "a process was killed for lack of memory" } }
            @for step in failed_steps(&record.steps) {
                p.red.small { "step " (step.name) " failed" }
            }
        }
    }
}

/// Shows each distinct output of a failed test once, with the devices that produced the output.
fn outputs(runs: &[RecordWithPath], index: usize, row: &Row) -> Markup {
    let mut places: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for ((run, sdk), test) in row.cells.iter().filter(|(_, test)| test.failed()) {
        let place =
            runs[*run].0.device() + &sdk.map(|it| format!(" with {it}")).unwrap_or_default();
        places.entry(test.output.as_deref().unwrap_or_default()).or_default().push(place);
    }
    html! {
        h3 id={ "test-" (index) } { (printable(&row.name)) }
        @for (output, places) in places {
            p.quiet { (ui::list(places)) }
            pre { (printable(output)) }
        }
    }
}
