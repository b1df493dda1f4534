//! Arranges an SDK root in the layout that clang and the test suite expect, whatever its source.

use std::path::{Path, PathBuf};

use crate::archive::{Entry, Kind, Writer};
use crate::config::{Arch, SdkKind};
use crate::error::{Error, Result};
use crate::store::TransientWriter;

pub type Tree = Writer<TransientWriter>;

/// The files that clang's driver uses: see its `AMDGPU.cpp` and `Cuda.cpp`. Each row lists alternatives,
/// of which one must exist.
const ROCM_NEEDS: [&[&str]; 4] = [
    &["share/hip/version", "bin/.hipVersion"],
    &["amdgcn/bitcode/ocml.bc"],
    &["include/hip/hip_runtime.h"],
    &["lib/libamdhip64.so"],
];
const CUDA_NEEDS: [&[&str]; 6] = [
    &["include/cuda.h"],
    &["include/curand_mtgp32_kernel.h"],
    &["nvvm/libdevice/libdevice.10.bc"],
    &["bin/ptxas"],
    &["bin/fatbinary"],
    &["lib64/libcudart.so"],
];

/// Guesses how many leading components of `folder` make up the path of the SDK's root. `folder` is a
/// directory in the SDK's archive.
pub fn likely_depth_of_root(folder: &Path) -> usize {
    const IN_ROOT: &str = ".info amdgcn bin compute-sanitizer etc extras include lib lib64 libexec llvm nvvm share targets";

    folder.iter().take_while(|part| !IN_ROOT.split(' ').any(|name| *part == name)).count()
}

/// Maps a package's entry to its path in the root. Returns `None` for an entry that the root excludes.
pub fn place_from_package(entry: Entry) -> Option<Entry> {
    let name = entry.path.file_name()?.to_string_lossy();
    // Debian's nvcc is a script that starts the real nvcc from /usr. The static libraries take
    // gigabytes, and clang links only the static CUDA runtime.
    let is_static = name.contains("_static") && name.ends_with(".a") && !name.contains("cudart");
    if is_static || entry.path == Path::new("usr/bin/nvcc") {
        return None;
    }
    let depth = match entry.path.iter().next()?.to_str()? {
        "opt" => 2,
        "usr" => 1,
        "lib" => 0,
        _ => return None,
    };
    let mut entry = entry.stripped(depth)?;
    if let Kind::Symlink(target) = &mut entry.kind
        && let Ok(inside) = target.strip_prefix("/usr")
    {
        *target = relative(&entry.path, inside);
    }
    Some(entry)
}

/// Returns whether `path` is a library of NVIDIA's driver. A worker gets the driver from its host, to
/// match the kernel module. Stubs do not count, since the linker needs them.
pub fn is_driver(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libcuda.so", "libcudadebugger.so", "libnvidia-"].iter().any(|start| name.starts_with(start))
        && !path.iter().any(|part| part == "stubs")
}

/// Adds the links that a root lacks, and fails if a file that clang needs is still missing.
pub fn complete(tree: &mut Tree, kind: SdkKind, arch: Arch) -> Result<()> {
    let paths = tree.paths();
    let multiarch = Path::new("lib").join(arch.multiarch());
    for path in paths.iter().filter(|path| path.parent() == Some(&multiarch)) {
        link(tree, &Path::new("lib").join(path.file_name().unwrap_or_default()), path)?;
    }
    // Each row of `links` has a link's path, a file to search for in the root, and the number of levels
    // from that file up to the link's target.
    let (links, needs): (&[_], &[_]) = match kind {
        SdkKind::Rocm => (&[("amdgcn", "amdgcn/bitcode/ocml.bc", 2)], &ROCM_NEEDS),
        SdkKind::Cuda => {
            link(tree, Path::new("lib64"), Path::new("lib"))?;
            (&[("nvvm/libdevice", "libdevice.10.bc", 1), ("bin/nvcc", "bin/nvcc", 0)], &CUDA_NEEDS)
        }
    };
    for (name, marker, levels) in links {
        let found = paths.iter().find(|path| path.ends_with(marker));
        if let Some(target) = found.and_then(|path| path.ancestors().nth(*levels)) {
            link(tree, Path::new(name), target)?;
        }
    }

    let missing = needs.iter().filter(|paths| !paths.iter().any(|path| tree.reaches(path)));
    let missing: Vec<String> = missing.map(|paths| paths.join(" or ")).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::input(format!("the SDK has no {}", missing.join(", no "))).hint(
        "clang needs these files inside the SDK; a link that points outside the SDK does not count",
    ))
}

/// Creates links to the root's table of GPU names, at the absolute paths where libdrm opens the table.
/// libdrm prints a warning if the table is missing. A distribution's libdrm looks under `/usr`, and
/// AMD's libdrm looks under `/opt/amdgpu`.
pub fn link_amdgpu_ids(tree: Tree, root: &str) -> Result<Tree> {
    const IDS: &str = "share/libdrm/amdgpu.ids";

    let Some(table) = tree.paths().into_iter().find(|it| it.ends_with(IDS) && tree.reaches(it))
    else {
        return Ok(tree);
    };
    let mut tree = tree.outside();
    for prefix in ["usr", "opt/amdgpu"] {
        tree.symlink(format!("{prefix}/{IDS}"), Path::new(root).join(&table))?;
    }
    Ok(tree)
}

/// Adds a relative link, unless `name` already exists or `target` does not.
fn link(tree: &mut Tree, name: &Path, target: &Path) -> Result<()> {
    if tree.has(name) || !tree.reaches(target) {
        return Ok(());
    }
    tree.symlink(name, relative(name, target))
}

/// Returns the relative path from `link` to `target`. Both arguments are relative to the root.
fn relative(link: &Path, target: &Path) -> PathBuf {
    link.iter().skip(1).map(|_| Path::new("..")).chain([target]).collect()
}
