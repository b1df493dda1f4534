//! The files of NVIDIA's driver that a container needs, as NVIDIA's container toolkit chooses them:
//! every library of the loaded module's version, under each of its names, and `nvidia-smi`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::snapshot::{FileQuery, Snapshot};

/// The 64-bit libc on some distributions. If this file exists, the libraries in `usr/lib` are 32-bit.
const LIB64: &str = "usr/lib64/libc.so.6";
const SMI: &str = "usr/bin/nvidia-smi";
/// The library that holds NVIDIA's Vulkan driver. Without a display, that driver initializes through
/// EGL, so a container needs `EGL_VENDOR` too.
const VULKAN: &str = "/usr/lib/libGLX_nvidia.so.0";
const EGL_VENDOR: &str = "usr/share/glvnd/egl_vendor.d/10_nvidia.json";

pub const FILES: &[FileQuery] = &[
    FileQuery::Text("proc/driver/nvidia/version"),
    FileQuery::Status(LIB64),
    FileQuery::Status(SMI),
    FileQuery::Status("usr/lib*/libcuda*.so.*"),
    FileQuery::Status("usr/lib*/lib*nv*.so.*"),
    FileQuery::Status("usr/lib/*-linux-gnu/libcuda*.so.*"),
    FileQuery::Status("usr/lib/*-linux-gnu/lib*nv*.so.*"),
    FileQuery::Status("usr/lib/*-linux-gnu/nvidia/*/lib*.so.*"),
    FileQuery::Status("usr/local/nvidia/lib64/lib*.so.*"),
    FileQuery::Text("etc/vulkan/icd.d/nvidia_icd*.json"),
    FileQuery::Text("usr/share/vulkan/icd.d/nvidia_icd*.json"),
    FileQuery::Status(EGL_VENDOR),
];

/// The only library whose file name does not end in the driver's version.
const UNVERSIONED: &str = "libnvidia-nvvm70";

/// Each library's stem, and a name under which programs open the library. A container gets these names
/// even if the host has no such link. OpenMP's plugin opens `libcuda.so`.
const ALIASES: [(&str, &str); 10] = [
    ("libcuda", "libcuda.so"),
    ("libcuda", "libcuda.so.1"),
    ("libcudadebugger", "libcudadebugger.so.1"),
    ("libnvidia-ml", "libnvidia-ml.so.1"),
    ("libnvidia-nvvm", "libnvidia-nvvm.so.4"),
    ("libnvidia-ptxjitcompiler", "libnvidia-ptxjitcompiler.so.1"),
    ("libnvidia-opticalflow", "libnvidia-opticalflow.so"),
    ("libGLX_nvidia", "libGLX_indirect.so.0"),
    ("libGLX_nvidia", "libGLX_nvidia.so.0"),
    ("libEGL_nvidia", "libEGL_nvidia.so.0"),
];

#[derive(Clone, Debug)]
pub struct Driver {
    pub version: String,
    /// Maps a path in the container to a file on the host. `/usr/lib` is on the loader's default path.
    pub files: BTreeMap<String, PathBuf>,
    /// The further files that Vulkan needs. `None` if the host has no Vulkan driver.
    pub vulkan_files: Option<BTreeMap<String, PathBuf>>,
}

impl Driver {
    pub(super) fn parse(snapshot: &Snapshot) -> Option<Self> {
        let is_version = |word: &&str| {
            word.contains('.') && word.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let version =
            snapshot.text("proc/driver/nvidia/version")?.split_whitespace().find(is_version)?;

        let mut found = Vec::from_iter(snapshot.paths().filter_map(Library::parse));
        found.retain(|library| library.folder != "usr/lib" || snapshot.status(LIB64).is_none());
        // Later copies overwrite earlier ones in `files`, so sort the 64-bit directories last.
        found.sort_by_key(|library| library.folder.contains("64"));
        let mut files = BTreeMap::new();
        for library in found.iter().filter(|it| it.suffix == version || it.stem == UNVERSIONED) {
            let sonames =
                found.iter().filter(|it| it.stem == library.stem && !it.suffix.contains('.'));
            let aliases =
                ALIASES.iter().filter(|(stem, _)| *stem == library.stem).map(|(_, name)| *name);
            let on_host = snapshot.root.join(library.folder).join(library.name);
            for name in sonames.chain([library]).map(|it| it.name).chain(aliases) {
                files.insert(format!("/usr/lib/{name}"), on_host.clone());
            }
        }
        files.extend(snapshot.status(SMI).map(|_| (format!("/{SMI}"), snapshot.root.join(SMI))));
        let vulkan_files = files.get(VULKAN).and_then(|library| vulkan_files(snapshot, library));
        Some(Self { version: version.to_owned(), files, vulkan_files })
    }

    pub fn has_libcuda(&self) -> bool {
        self.files.contains_key("/usr/lib/libcuda.so.1")
    }
}

/// Returns the manifests through which the loaders of Vulkan and EGL find the driver's `library`.
fn vulkan_files(snapshot: &Snapshot, library: &Path) -> Option<BTreeMap<String, PathBuf>> {
    let manifests = ["etc", "usr/share"].into_iter().flat_map(|folder| {
        ["", ".x86_64", ".aarch64"]
            .map(|arch| format!("{folder}/vulkan/icd.d/nvidia_icd{arch}.json"))
    });
    let (manifest, text) =
        manifests.into_iter().find_map(|path| snapshot.text(&path).map(|text| (path, text)))?;
    let mut files = BTreeMap::from([(
        "/etc/vulkan/icd.d/nvidia_icd.json".to_owned(),
        snapshot.root.join(manifest),
    )]);
    files.extend(
        snapshot
            .status(EGL_VENDOR)
            .map(|_| (format!("/{EGL_VENDOR}"), snapshot.root.join(EGL_VENDOR))),
    );
    // The manifest of an RPM package names the library by its path on the host.
    let manifest: serde_json::Value = serde_json::from_str(text).ok()?;
    let named = manifest["ICD"]["library_path"]
        .as_str()
        .filter(|path| path.starts_with('/') && *path != VULKAN);
    files.extend(named.map(|path| (path.to_owned(), library.to_owned())));
    Some(files)
}

/// A library's path, split as `FOLDER/STEM.so.SUFFIX`.
struct Library<'a> {
    folder: &'a str,
    name: &'a str,
    stem: &'a str,
    suffix: &'a str,
}

impl<'a> Library<'a> {
    /// Returns `None` for a path of another form, or in a directory of 32-bit libraries.
    fn parse(path: &'a str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/')?;
        let (stem, suffix) = name.split_once(".so.")?;
        let is_32_bit = folder.contains("lib32") || folder.contains("i386");
        (!is_32_bit).then_some(Self { folder, name, stem, suffix })
    }
}
