//! The report of `botyard run --soak`.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::Context;
use super::output::{cell, table};
use crate::error::{Error, Fault, Result};
use crate::run::{SoakResult, Symptom};
use crate::ui;

pub fn report(context: &Context, results: &[SoakResult], folder: &Path) -> Result<ExitCode> {
    let (mut rows, mut findings, mut entries, mut fault) =
        (Vec::new(), Vec::new(), Vec::new(), None);
    for result @ SoakResult { title, failed, error, .. } in results {
        let symptoms = result.symptoms(results);
        let median = result.median_seconds();
        rows.push([
            title.clone(),
            result.rounds().to_string(),
            failed.len().to_string(),
            cell(median.map(ui::duration)),
        ]);
        findings.extend(
            symptoms.iter().map(|symptom| format!("{title} {}", describe(symptom, result))),
        );
        findings.extend(error.iter().map(|error| format!("{title} stopped early: {error}")));
        let found = (!symptoms.is_empty()).then_some(Fault::Work);
        fault = fault.max(found).max(error.as_ref().map(|error| error.fault));
        entries.push(json!({
            "gpu": result.gpu.as_ref().map(|gpu| &gpu.id),
            "passed": symptoms.is_empty() && error.is_none(),
            "rounds": result.rounds(),
            "failed": failed,
            "median_seconds": median,
            "symptoms": symptoms,
            "risen": result.risen,
            "error": error.as_ref().map(Error::to_json),
        }));
    }
    if findings.is_empty() {
        findings.push(format!("{} passed the soak", ui::count(results.len(), "worker")));
    }
    let text = format!(
        "{}\n\n{}\nthe logs and records are in {}",
        table(["WORKER", "ROUNDS", "FAILED", "MEDIAN"], rows),
        findings.join("\n"),
        folder.display()
    );
    let document = json!({"passed": fault.is_none(), "soak": entries, "folder": folder});
    let done = context.output.report(&text, document)?;
    Ok(fault.map_or(done, ExitCode::from))
}

fn describe(symptom: &Symptom, result: &SoakResult) -> String {
    match symptom {
        Symptom::Untested => "finished no round".to_owned(),
        Symptom::Flaky => {
            format!("is flaky: it failed {} of {} rounds", result.failed.len(), result.rounds())
        }
        Symptom::Failing => "failed every round".to_owned(),
        Symptom::Slow { seconds, peers_seconds } => format!(
            "is slow: a round's tests take {}, and {} on other GPUs of its model",
            ui::duration(*seconds),
            ui::duration(*peers_seconds)
        ),
        Symptom::Errors => {
            format!("counted new errors: {}", result.risen.describe().unwrap_or_default())
        }
    }
}
