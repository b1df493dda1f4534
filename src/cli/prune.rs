//! `botyard prune`

use std::process::ExitCode;

use bytesize::ByteSize;
use serde_json::json;

use super::Context;
use crate::config::{DEPLOYED, Directory, Name};
use crate::deployed;
use crate::error::{Doing, Result};
use crate::fleet::Site;
use crate::prune::{Surplus, Uses, total_size};
use crate::run::PendingRun;
use crate::store::{Digest, Store, Topic};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also remove the work and ccache volumes of profiles that still exist
    #[arg(long)]
    volumes: bool,
    /// Also remove the unused files of which the store may have the last copy
    #[arg(long)]
    irreplaceable: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> Result<ExitCode> {
    let (store, engine) = (context.store()?, context.engine().await?);
    store.take_alone()?;
    store.note(Topic::Labs, &context.directory.root.to_string_lossy())?;
    let uncollected = PendingRun::abandoned(&context.underway()?)?;
    let mut uses = Uses::gather(&store, &context.records()?, &uncollected)?;
    keep_workers_images(&store, &mut uses).await?;
    if arguments.volumes {
        uses.profiles.clear();
    }
    let surplus = Surplus::find(&store, &engine, &uses, arguments.irreplaceable).await?;

    for lab in uses.lost_labs.iter().filter(|_| !surplus.is_empty()) {
        ui::warn(format_args!(
            "{} has gone, so its locks no longer keep their images and packages",
            lab.display()
        ));
    }
    if !surplus.kept.is_empty() {
        ui::say(format_args!(
            "Keeping {} ({}) that may be impossible to download again; --irreplaceable removes such files",
            ui::count(surplus.kept.len(), "unused file"),
            ByteSize(total_size(&surplus.kept))
        ));
    }
    surplus.images.iter().for_each(|tag| ui::say(format_args!("image   {tag}")));
    surplus.volumes.iter().for_each(|name| ui::say(format_args!("volume  {name}")));
    let all = format!(
        "{}, {} and {} of the store ({})",
        ui::count(surplus.images.len(), "image"),
        ui::count(surplus.volumes.len(), "volume"),
        ui::count(surplus.files.len(), "file"),
        ByteSize(total_size(&surplus.files)),
    );
    let mut document = json!({
        "images": surplus.images,
        "volumes": surplus.volumes,
        "files": surplus.files.len(),
        "bytes": total_size(&surplus.files),
        "kept": {"files": surplus.kept.len(), "bytes": total_size(&surplus.kept)},
        "removed": false,
    });
    let text = if surplus.is_empty() {
        "nothing to remove".to_owned()
    } else if arguments.dry_run || !(arguments.yes || ui::agrees(format_args!("Remove {all}?"))?) {
        format!("`prune --yes` would remove {all}")
    } else {
        surplus.remove(&store, &engine).await?;
        for lab in &uses.lost_labs {
            store.forget(Topic::Labs, &lab.to_string_lossy())?;
        }
        document["removed"] = true.into();
        format!("removed {all}")
    };
    context.output.report(&text, document)
}

/// Those that are held back have an older lock than their image's, and a rollback needs one.
async fn keep_workers_images(store: &Store, uses: &mut Uses) -> Result<()> {
    for directory in
        store.notes(Topic::Labs)?.iter().flat_map(|path| Directory::open(path.as_ref()))
    {
        if directory.has_lab() && directory.root.join(DEPLOYED).exists() {
            let in_use = locks_in_use(&directory).await;
            for (image, digest) in
                in_use.doing(format_args!("tell what {} uses", directory.root.display()))?
            {
                if let Some(lock) = deployed::find_lock(&directory, digest)? {
                    uses.add_lock(store, &image, &lock);
                }
            }
        }
    }
    Ok(())
}

async fn locks_in_use(directory: &Directory) -> Result<Vec<(Name, Digest)>> {
    let lab = directory.lab()?;
    let site = Site::open(lab.clone(), lab.hosts()?).await?;
    let used = site.each(&site.fleets(), async |fleet| fleet.locks_in_use().await).await?;
    site.failures().into_values().next().map_or(Ok(used.concat()), Err)
}
