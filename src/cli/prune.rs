//! `botyard prune`

use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::json;

use super::Context;
use super::output::cell;
use crate::error::Result;
use crate::prune::{Garbage, InUse, total_size};
use crate::run::PendingRun;
use crate::store::NoteKind;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also remove the work and ccache volumes of profiles that still exist
    #[arg(long)]
    volumes: bool,
    /// Also remove the unused files that may be impossible to download again
    #[arg(long)]
    irreplaceable: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (store, engine) = (context.store()?, context.engine().await?);
    store.lock_exclusively()?;
    store.note(NoteKind::Labs, &context.directory.root.to_string_lossy())?;
    let uncollected = PendingRun::abandoned(&context.pending_runs_dir()?)?;
    let mut in_use = InUse::gather(&store, &context.records()?, &uncollected).await?;
    if arguments.volumes {
        in_use.profiles.clear();
    }
    let garbage = Garbage::find(&store, &engine, &in_use, arguments.irreplaceable).await?;

    for lab in in_use.lost_labs.iter().filter(|_| !garbage.is_empty()) {
        ui::warn(format_args!(
            "{} has gone, so its locks no longer keep their images and packages",
            lab.display()
        ));
    }
    if !garbage.kept.is_empty() {
        ui::say(format_args!(
            "Keeping {} ({}) that may be impossible to download again; --irreplaceable removes such files",
            ui::count(garbage.kept.len(), "unused file"),
            ByteSize(total_size(&garbage.kept))
        ));
    }
    let show = |kind: &str, bytes: Option<u64>, name: &str| {
        ui::say(format_args!("{kind:6}  {:>10}  {name}", cell(bytes.map(ByteSize))));
    };
    for (kind, names) in [("image", &garbage.images), ("volume", &garbage.volumes)] {
        names.iter().for_each(|name| show(kind, garbage.sizes.get(name).copied(), name));
    }
    if !garbage.files.is_empty() {
        show("store", Some(total_size(&garbage.files)), &ui::count(garbage.files.len(), "file"));
    }
    let all = format!(
        "{}, {} and {} of the store ({})",
        ui::count(garbage.images.len(), "image"),
        ui::count(garbage.volumes.len(), "volume"),
        ui::count(garbage.files.len(), "file"),
        ByteSize(total_size(&garbage.files)),
    );
    let mut document = json!({
        "images": garbage.images,
        "volumes": garbage.volumes,
        "sizes": garbage.sizes,
        "files": garbage.files.len(),
        "bytes": total_size(&garbage.files),
        "kept": {"files": garbage.kept.len(), "bytes": total_size(&garbage.kept)},
        "removed": false,
    });
    let text = if garbage.is_empty() {
        "nothing to remove".to_owned()
    } else if arguments.dry_run || !(arguments.yes || ui::confirm(format_args!("Remove {all}?"))?) {
        format!("`prune --yes` would remove {all}")
    } else {
        garbage.remove(&store, &engine).await?;
        for lab in &in_use.lost_labs {
            store.forget(NoteKind::Labs, &lab.to_string_lossy())?;
        }
        document["removed"] = true.into();
        format!("removed {all}")
    };
    context.output.report(&text, document)
}
