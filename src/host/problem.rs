//! The reasons why no worker can use a device, and how to fix each.

use std::fmt::{self, Display};

use serde_with::SerializeDisplay;

use super::PciAddress;

#[derive(Clone, Debug, SerializeDisplay)]
pub enum Problem {
    /// A device node is missing. The fields are its path and the instructions for creating it.
    NoNode(String, String),
    NotADevice(String),
    OwnerOnly(String),
    NoRenderNode,
    SameAddress,
    Excluded,
    /// The GPU instance with this number has no compute instance.
    NoComputeInstance(PciAddress, u32),
    /// The driver's description of the GPU cannot be read, for this reason.
    Unreadable(String),
    NoMinor,
    /// The card has no compute driver. The fields are the description and the fix.
    NoDriver(String, String),
}

impl Problem {
    pub fn found(&self) -> String {
        match self {
            Self::NoNode(path, _) => format!("{path} is missing"),
            Self::NotADevice(path) => format!("{path} is not a device node"),
            Self::OwnerOnly(path) => format!("only its owner can open {path}"),
            Self::NoRenderNode => "the kernel gives the GPU no render node".to_owned(),
            Self::SameAddress => "another KFD node has the same PCI address".to_owned(),
            Self::Excluded => "the driver excludes the GPU".to_owned(),
            Self::NoComputeInstance(_, number) => {
                format!("the GPU is in MIG mode, and its instance {number} has no compute instance")
            }
            Self::Unreadable(cause) => format!("the driver's description cannot be read: {cause}"),
            Self::NoMinor => "the driver gives the GPU no device minor".to_owned(),
            Self::NoDriver(found, _) => found.clone(),
        }
    }

    pub fn cure(&self) -> String {
        match self {
            Self::NoNode(_, cure) | Self::NoDriver(_, cure) => cure.clone(),
            Self::NotADevice(path) => format!("remove {path}, and load the driver again"),
            Self::OwnerOnly(path) => {
                format!("run `sudo chmod g+rw {path}`, and fix the node's udev rule")
            }
            Self::NoRenderNode | Self::SameAddress => {
                "check `dmesg` for errors from amdgpu".to_owned()
            }
            Self::Excluded => {
                "remove the GPU from the module's option NVreg_ExcludedGpus".to_owned()
            }
            Self::NoComputeInstance(pci, number) => {
                format!("run `sudo nvidia-smi mig -i {pci} -gi {number} -cci`")
            }
            Self::Unreadable(_) => "check `dmesg` for errors from NVRM".to_owned(),
            Self::NoMinor => {
                "initialize the GPU by running `nvidia-smi`, or install a newer driver".to_owned()
            }
        }
    }

    pub fn is_permission_error(&self) -> bool {
        matches!(self, Self::OwnerOnly(_))
    }
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; {}", self.found(), self.cure())
    }
}
