//! Builds an SDK's layer by streaming its archives and packages. No package script runs, and at most one
//! file at a time is unpacked on this machine.

use std::ffi::CStr;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;

use super::layout::{self, Tree};
use crate::apt::{Package, deb};
use crate::archive::{EPOCH, Entry, Kind, Writer};
use crate::config::{Arch, Location, Sdk, SdkKind, SdkSource};
use crate::error::{Doing, Error, Result};
use crate::fetcher::Fetcher;
use crate::image::input::PinnedInput;
use crate::image::lock::stages_and_hashes;
use crate::image::{Builder, Lock};
use crate::store::{Blob, Digest, Store, TransientWriter};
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

        let _bar = ui::activity(format_args!("Unpacking {sdk}"));
        let (making, Fetcher { apt, downloader, .. }) =
            (format!("make the root of {sdk}"), self.fetcher);
        let fetched = tokio::try_join!(
            try_join_all(archives.iter().map(|(at, input)| input.fetch(downloader, at))),
            try_join_all(root.packages.iter().map(|it| apt.fetch_package(&it.file, lock.signer()))),
        );
        fetched.doing(&making)?;
        let links_ids = lock.version.links_amdgpu_ids() && sdk.kind == SdkKind::Rocm;
        let layer = LayerInputs { sdk, arch, source, archives, packages: root.packages, links_ids };
        self.store().derive_transient(inputs, move |store| layer.make(store).doing(&making)).await
    }
}

/// Everything that decides the bytes of an SDK's layer.
struct LayerInputs {
    sdk: Sdk,
    arch: Arch,
    source: SdkSource,
    archives: Vec<(Location, PinnedInput)>,
    packages: Vec<Package>,
    links_ids: bool,
}

impl LayerInputs {
    fn make(&self, store: &Store) -> Result<TransientWriter> {
        let (kind, root) = (self.sdk.kind, self.sdk.root());
        let start = || {
            let tree = Writer::new(store.transient()?, EPOCH).within(&root)?;
            Ok::<_, Error>(RootAssembler { tree, store, kind })
        };
        let mut assembler = start()?;
        for (location, input) in &self.archives {
            match self.source {
                SdkSource::NvidiaManifest => assembler.add_archive(location, input, 1)?,
                // A `Tree` source has only one archive. So if `try_archive` guesses the wrong depth,
                // restarting with an empty tree discards no other archive's files.
                SdkSource::Tree(_) if !input.directory => {
                    if let Some(depth) = assembler.try_archive(location, input)? {
                        assembler = start()?;
                        assembler.add_archive(location, input, depth)?;
                    }
                }
                _ => assembler.add_archive(location, input, 0)?,
            }
        }
        self.packages.iter().try_for_each(|package| assembler.add_package(package))?;
        layout::complete(&mut assembler.tree, kind, self.arch)?;
        match self.links_ids {
            true => layout::link_amdgpu_ids(assembler.tree, &root)?.finish(),
            false => assembler.tree.finish(),
        }
    }
}

struct RootAssembler<'a> {
    tree: Tree,
    store: &'a Store,
    kind: SdkKind,
}

impl RootAssembler<'_> {
    /// `depth` is the number of leading directories to remove from each path in the archive.
    fn add_archive(
        &mut self,
        location: &Location,
        input: &PinnedInput,
        depth: usize,
    ) -> Result<()> {
        input
            .read_tree(self.store, location, |entry, content| self.add_below(depth, entry, content))
    }

    /// Adds an archive in which the depth of the SDK's root is unknown. The root is the deepest
    /// directory that contains all of the archive's files, such as `opt/rocm-6.4.3`. To read the archive
    /// only once, this function guesses the root from the first file. If the guess was right, the
    /// function returns `None`. Otherwise it returns the root's real depth, and the caller must discard
    /// `self.tree`.
    fn try_archive(&mut self, location: &Location, input: &PinnedInput) -> Result<Option<usize>> {
        let (mut guess, mut common) = (None, None::<PathBuf>);
        let (mut before_first_file, mut outcome) = (Vec::new(), Ok(()));
        input.read_tree(self.store, location, |entry, content| {
            if matches!(entry.kind, Kind::File { .. }) {
                let folder = entry.path.parent().unwrap_or(Path::new(""));
                let so_far = common.as_deref().unwrap_or(folder);
                common = so_far.ancestors().find(|it| folder.starts_with(it)).map(Path::to_owned);
                guess.get_or_insert_with(|| layout::likely_depth_of_root(folder));
            }
            match guess {
                None => before_first_file.push(entry),
                // An error counts only if the guess turns out to be right.
                Some(depth) if outcome.is_ok() => {
                    outcome = before_first_file
                        .drain(..)
                        .try_for_each(|earlier| self.add_below(depth, earlier, &mut io::empty()))
                        .and_then(|()| self.add_below(depth, entry, content));
                }
                Some(_) => {}
            }
            Ok(())
        })?;
        let depth = common.map_or(0, |path| path.components().count());
        if guess != Some(depth) {
            tracing::debug!(?guess, depth, "reading {location} again");
            return Ok(Some(depth));
        }
        outcome.doing(format_args!("unpack {location}")).map(|()| None)
    }

    fn add_below(&mut self, depth: usize, entry: Entry, content: &mut dyn Read) -> Result<()> {
        entry.stripped(depth).map_or(Ok(()), |entry| self.add(entry, content))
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
