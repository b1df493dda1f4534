//! The GPU vendors and their SDKs.

use super::GpuArch;
use super::values::keyword_enum;

keyword_enum! {
    Vendor, "GPU vendor" {
        Amd = "amd",
        Nvidia = "nvidia",
        Intel = "intel",
    }
}

impl Vendor {
    pub fn of(arch: &GpuArch) -> Self {
        let owns =
            |vendor: &Self| vendor.arch_prefix().is_some_and(|prefix| arch.starts_with(prefix));
        [Self::Amd, Self::Nvidia, Self::Intel]
            .into_iter()
            .find(owns)
            .expect("an architecture has a vendor's prefix")
    }

    fn arch_prefix(self) -> Option<&'static str> {
        match self {
            Self::Amd => Some("gfx"),
            Self::Nvidia => Some("sm_"),
            Self::Intel => None,
        }
    }

    /// Returns whether the vendor's GPUs are often integrated into the CPU, so that many servers have
    /// such a GPU without being meant for GPU work.
    pub fn is_often_integrated(self) -> bool {
        match self {
            Self::Amd | Self::Nvidia => false,
            Self::Intel => true,
        }
    }

    /// Returns the vendor's SDK, or `None` for Intel. Programs for Intel's GPUs are SPIR-V, which the
    /// driver compiles, so these programs need neither an SDK nor a GPU architecture.
    pub fn sdk(self) -> Option<SdkKind> {
        match self {
            Self::Amd => Some(SdkKind::Rocm),
            Self::Nvidia => Some(SdkKind::Cuda),
            Self::Intel => None,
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
    pub fn vendor(self) -> Vendor {
        match self {
            Self::Rocm => Vendor::Amd,
            Self::Cuda => Vendor::Nvidia,
        }
    }

    /// Returns the name of the LLVM target for the SDK's GPUs.
    pub fn back_end(self) -> &'static str {
        match self {
            Self::Rocm => "AMDGPU",
            Self::Cuda => "NVPTX",
        }
    }

    /// Returns an architecture that every recent version of the SDK can compile for.
    pub fn usual_arch(self) -> &'static str {
        match self {
            Self::Rocm => "gfx90a",
            Self::Cuda => "sm_90",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Rocm => "ROCm",
            Self::Cuda => "CUDA",
        }
    }
}
