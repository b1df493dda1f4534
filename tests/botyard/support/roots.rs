//! SDK roots that have the right files, with nothing real in them.

use super::Lab;

/// The smallest set of files that clang looks for in a ROCm root.
pub const ROCM: [&str; 4] = [
    "share/hip/version",
    "amdgcn/bitcode/ocml.bc",
    "include/hip/hip_runtime.h",
    "lib/libamdhip64.so",
];
pub const CUDA: [&str; 6] = [
    "bin/fatbinary",
    "bin/ptxas",
    "include/cuda.h",
    "include/curand_mtgp32_kernel.h",
    "lib/libcudart.so",
    "nvvm/libdevice/libdevice.10.bc",
];

/// Writes `files` under `directory`, each with `text` as its content.
pub fn write_root(lab: &Lab, directory: &str, files: &[&str], text: &str) {
    for file in files {
        lab.write(&format!("{directory}/{file}"), text);
    }
}
