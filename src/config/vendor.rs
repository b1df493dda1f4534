//! The GPU vendors and their SDKs.

use super::GpuArch;
use super::values::keyword_enum;

keyword_enum! {
    Vendor, "GPU vendor" {
        Amd = "amd",
        Nvidia = "nvidia",
    }
}

impl Vendor {
    pub fn of(arch: &GpuArch) -> Self {
        if arch.starts_with("gfx") { Self::Amd } else { Self::Nvidia }
    }

    pub fn sdk(self) -> SdkKind {
        match self {
            Self::Amd => SdkKind::Rocm,
            Self::Nvidia => SdkKind::Cuda,
        }
    }

    /// Returns the name of the LLVM target for the vendor's GPUs.
    pub fn back_end(self) -> &'static str {
        match self {
            Self::Amd => "AMDGPU",
            Self::Nvidia => "NVPTX",
        }
    }

    /// Returns an architecture that every recent SDK can compile for.
    pub fn usual_arch(self) -> &'static str {
        match self {
            Self::Amd => "gfx90a",
            Self::Nvidia => "sm_90",
        }
    }
}

keyword_enum! {
    SdkKind, "SDK" {
        Rocm = "rocm",
        Cuda = "cuda",
    }
}

impl SdkKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Rocm => "ROCm",
            Self::Cuda => "CUDA",
        }
    }
}
