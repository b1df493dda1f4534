//! Builds an SDK's layer by streaming its archives and packages. No package script runs, and at most one
//! file at a time is unpacked on this machine.

use std::ffi::CStr;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;

use super::layout::{self, Tree};
use crate::apt::{Package, deb};
use crate::archive::{EPOCH, Entry, Kind, Writer};
use crate::config::{Location, Sdk, SdkKind, SdkSource};
use crate::error::{Doing, Error, Result};
use crate::image::input::PinnedInput;
use crate::image::lock::stages_and_hashes;
use crate::image::{Builder, Lock};
use crate::store::{Blob, Digest, Store};
use crate::tasks::blocking;
use crate::ui;

/// A run path that finds the root's `lib` from both `lib` and `bin`.
const RUN_PATH: &CStr = c"$ORIGIN:$ORIGIN/../lib";

impl Builder<'_> {
    pub(in crate::image) async fn sdk_layer(&self, lock: &Lock, sdk: Sdk) -> Result<Blob> {
        let root =
            lock.roots.get(&sdk.name()).ok_or_else(|| Lock::missing_pin_error(sdk.name()))?.clone();
        let archives = root.archives.iter().map(|it| lock.input(it)).collect::<Result<Vec<_>>>()?;
        let (source, arch) = (sdk.source().map_err(Error::input)?, lock.arch());
        let inputs = (sdk.root(), arch, &source, &archives, stages_and_hashes(&root.packages));
        let inputs = Digest::of_value(&("sdk", lock.version, inputs));

        let links_ids = lock.version.links_amdgpu_ids() && sdk.kind == SdkKind::Rocm;
        let making = format!("make the root of {sdk}");
        let work = async {
            let _bar = ui::stage(format_args!("Unpacking {sdk}"));
            let downloader = &self.fetcher.downloader;
            tokio::try_join!(
                try_join_all(archives.iter().map(|(at, input)| input.fetch(downloader, at))),
                try_join_all(
                    root.packages.iter().map(|package| self
                        .fetcher
                        .apt
                        .fetch_package(&package.file, lock.signer()))
                ),
            )?;
            let tree = Writer::new(self.store().draft()?, EPOCH).within(&sdk.root())?;
            let mut assembler = RootAssembler { tree, store: self.store().clone(), kind: sdk.kind };
            blocking(move || {
                archives
                    .iter()
                    .try_for_each(|(at, input)| assembler.add_archive(at, input, &source))?;
                root.packages.iter().try_for_each(|package| assembler.add_package(package))?;
                layout::complete(&mut assembler.tree, assembler.kind, arch)?;
                match links_ids {
                    true => layout::link_amdgpu_ids(assembler.tree, &sdk.root())?.finish()?.keep(),
                    false => assembler.tree.finish()?.keep(),
                }
            })
            .await
        };
        self.store().derive(inputs, work).await.doing(making)
    }
}

struct RootAssembler {
    tree: Tree,
    store: Store,
    kind: SdkKind,
}

impl RootAssembler {
    fn add_archive(
        &mut self,
        location: &Location,
        input: &PinnedInput,
        source: &SdkSource,
    ) -> Result<()> {
        let depth = match source {
            SdkSource::NvidiaManifest => 1,
            SdkSource::Tree(_) if !input.directory => self.depth_of_root(location, input)?,
            _ => 0,
        };
        input.read_tree(&self.store.clone(), location, |entry, content| {
            entry.stripped(depth).map_or(Ok(()), |entry| self.add(entry, content))
        })
    }

    /// Counts the leading directories that all files of an archive share, such as 2 for
    /// `opt/rocm-6.4.3`.
    fn depth_of_root(&self, location: &Location, input: &PinnedInput) -> Result<usize> {
        let mut common: Option<PathBuf> = None;
        input.read_tree(&self.store, location, |entry, _| {
            if matches!(entry.kind, Kind::File { .. }) {
                let folder = entry.path.parent().unwrap_or(Path::new(""));
                let so_far = common.as_deref().unwrap_or(folder);
                common = so_far.ancestors().find(|it| folder.starts_with(it)).map(Path::to_owned);
            }
            Ok(())
        })?;
        Ok(common.map_or(0, |path| path.components().count()))
    }

    fn add_package(&mut self, package: &Package) -> Result<()> {
        let deb = self.store.file(package.file.sha256)?;
        let added = deb::read_files(&deb, |entry, content| {
            // AMD's packages, which install under `/opt`, already have suitable run paths.
            let needs_run_path = self.kind == SdkKind::Rocm && !entry.path.starts_with("opt");
            match layout::place_from_package(entry.plain()) {
                Some(entry) if needs_run_path && may_load_libraries(&entry) => {
                    self.add_with_run_path(entry, content)
                }
                Some(entry) => self.add(entry, content),
                None => Ok(()),
            }
        });
        added.doing(format_args!("unpack {}", package.file.name()))
    }

    /// Adds a file, and sets its run path to the root's `lib` if it is ELF. A program's run path finds
    /// the HIP runtime but not the runtime's own dependencies, so each library needs a run path too.
    fn add_with_run_path(&mut self, entry: Entry, content: &mut dyn Read) -> Result<()> {
        let mut file = self.store.scratch()?;
        io::copy(content, &mut file)?;
        file.rewind()?;
        let patched = match elb::Elf::read(&mut file, 4096) {
            Err(elb::Error::NotElf) => Ok(()),
            elf => elf.and_then(|elf| {
                let mut patcher = elb::ElfPatcher::new(elf, &mut file);
                patcher.set_dynamic_tag(elb::DynamicTag::Runpath, RUN_PATH)?;
                patcher.finish().map(drop)
            }),
        };
        let path = entry.path.display();
        patched.map_err(Error::environment).doing(format_args!("set the run path of {path}"))?;
        file.rewind()?;
        self.add(Entry { kind: Kind::File { size: file.metadata()?.len() }, ..entry }, &mut file)
    }

    /// Adds an entry, unless it belongs to NVIDIA's driver or is a duplicate. Components share some
    /// files, such as the licence, and the first copy is kept.
    fn add(&mut self, entry: Entry, content: &mut dyn Read) -> Result<()> {
        let is_repeat = entry.kind != Kind::Directory && self.tree.has(&entry.path);
        if is_repeat || layout::is_driver(&entry.path) {
            return Ok(());
        }
        self.tree.add(entry, content)
    }
}

fn may_load_libraries(Entry { path, kind, .. }: &Entry) -> bool {
    let is_library = path.starts_with("lib") && path.to_string_lossy().contains(".so");
    matches!(kind, Kind::File { .. }) && (is_library || path.starts_with("bin"))
}
