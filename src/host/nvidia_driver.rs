//! The files of NVIDIA's driver that a container needs, as NVIDIA's container toolkit chooses them:
//! every library of the loaded module's version, under each of its names, and `nvidia-smi`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::snapshot::{Snapshot, Wanted};

/// A host that has this file keeps 32-bit libraries in `usr/lib`.
const LIB64: &str = "usr/lib64/libc.so.6";
const SMI: &str = "usr/bin/nvidia-smi";

pub const FILES: &[Wanted] = &[
    Wanted::Text("proc/driver/nvidia/version"),
    Wanted::Status(LIB64),
    Wanted::Status(SMI),
    Wanted::Status("usr/lib*/libcuda*.so.*"),
    Wanted::Status("usr/lib*/lib*nv*.so.*"),
    Wanted::Status("usr/lib/*-linux-gnu/libcuda*.so.*"),
    Wanted::Status("usr/lib/*-linux-gnu/lib*nv*.so.*"),
    Wanted::Status("usr/lib/*-linux-gnu/nvidia/*/lib*.so.*"),
    Wanted::Status("usr/local/nvidia/lib64/lib*.so.*"),
];

/// The one library whose file is not named after the driver's version.
const UNVERSIONED: &str = "libnvidia-nvvm70";

/// The names that programs open, even where the host has no such link. OpenMP's plugin opens
/// `libcuda.so`.
const NAMES: [(&str, &str); 8] = [
    ("libcuda", "libcuda.so"),
    ("libcuda", "libcuda.so.1"),
    ("libcudadebugger", "libcudadebugger.so.1"),
    ("libnvidia-ml", "libnvidia-ml.so.1"),
    ("libnvidia-nvvm", "libnvidia-nvvm.so.4"),
    ("libnvidia-ptxjitcompiler", "libnvidia-ptxjitcompiler.so.1"),
    ("libnvidia-opticalflow", "libnvidia-opticalflow.so"),
    ("libGLX_nvidia", "libGLX_indirect.so.0"),
];

#[derive(Clone, Debug)]
pub struct Driver {
    pub version: String,
    /// Maps a path in the container to a file on the host. `/usr/lib` is on the loader's default path.
    pub files: BTreeMap<String, PathBuf>,
}

impl Driver {
    pub(super) fn parse(snapshot: &Snapshot) -> Option<Self> {
        let is_version = |word: &&str| {
            word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let version =
            snapshot.text("proc/driver/nvidia/version")?.split_whitespace().find(is_version)?;

        let mut found = Vec::from_iter(snapshot.paths().filter_map(Library::at));
        found.retain(|library| library.folder != "usr/lib" || snapshot.status(LIB64).is_none());
        // The last copy wins.
        found.sort_by_key(|library| library.folder.contains("64"));
        let mut files = BTreeMap::new();
        for library in found.iter().filter(|it| it.suffix == version || it.stem == UNVERSIONED) {
            let sonames =
                found.iter().filter(|it| it.stem == library.stem && !it.suffix.contains('.'));
            let fixed =
                NAMES.iter().filter(|(stem, _)| *stem == library.stem).map(|(_, name)| *name);
            let on_host = snapshot.root.join(library.folder).join(library.name);
            for name in sonames.chain([library]).map(|it| it.name).chain(fixed) {
                files.insert(format!("/usr/lib/{name}"), on_host.clone());
            }
        }
        files.extend(snapshot.status(SMI).map(|_| (format!("/{SMI}"), snapshot.root.join(SMI))));
        Some(Self { version: version.to_owned(), files })
    }

    pub fn has_libcuda(&self) -> bool {
        self.files.contains_key("/usr/lib/libcuda.so.1")
    }
}

/// `FOLDER/STEM.so.SUFFIX`
struct Library<'a> {
    folder: &'a str,
    name: &'a str,
    stem: &'a str,
    suffix: &'a str,
}

impl<'a> Library<'a> {
    /// None for a file in a folder of 32-bit libraries.
    fn at(path: &'a str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/')?;
        let (stem, suffix) = name.split_once(".so.")?;
        let is_32_bit = folder.contains("lib32") || folder.contains("i386");
        (!is_32_bit).then_some(Self { folder, name, stem, suffix })
    }
}
