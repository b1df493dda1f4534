//! `botyard bundle`

use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::json;

use super::Context;
use crate::config::ScriptFile;
use crate::error::Result;
use crate::record::record_at;
use crate::replay::{bundle, trust};
use crate::run::SourceFetcher;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    record: String,
    /// Write the bundle to FILE [default: PROFILE.bundle]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Accept the repositories and keys that the record names and botyard does not know
    #[arg(long)]
    trust: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (directory, fetcher) = (&context.directory, &context.fetcher()?);
    let input = record_at(directory, &arguments.record)?;
    let (mut record, mut case) = bundle::open(&input, &fetcher.store, &context.records()?)?;
    // A bundle holds all of the image's inputs, so reproducing it must not depend on a registry.
    (record.image.reference, case.reference) = (None, None);
    trust::require_consent(&case, directory, &fetcher.store, arguments.trust)?;
    let path = context.output_file(
        arguments.output.unwrap_or_else(|| format!("{}.bundle", case.name).into()),
        &[input],
    )?;
    let source_fetcher =
        SourceFetcher { fetcher, directory, distro: case.lock.distro_or_default() };
    let files = bundle::write(record, &case, &source_fetcher, &path).await?;

    let sdks = Vec::from_iter(case.lock.image.sdks().map(|sdk| sdk.to_string()));
    if !sdks.is_empty() {
        ui::warn(format_args!(
            "the bundle holds {}; a vendor's SDK may not be free to pass on",
            ui::list(&sdks)
        ));
    }
    if matches!(case.profile.script, Some(ScriptFile::Own(_))) {
        ui::warn("what the profile's own script downloads is not in the bundle");
    }
    let size = path.metadata()?.len();
    let text = format!(
        "wrote {}: the record and {} ({})",
        directory.shown(&path),
        ui::count(files, "input"),
        ByteSize(size)
    );
    context
        .output
        .report(&text, json!({"bundle": path, "files": files, "bytes": size, "sdks": sdks}))
}
