//! Why no worker can use a device, and what to do about it.

use std::fmt::{self, Display};

use serde_with::SerializeDisplay;

#[derive(Clone, Debug, SerializeDisplay)]
pub enum Problem {
    /// The node's path, and how to make it.
    NoNode(String, String),
    NotADevice(String),
    OwnerOnly(String),
    NoRenderNode,
    SameAddress,
    Excluded,
    /// With the GPU's address.
    Mig(String),
    /// With the cause.
    Unreadable(String),
    NoMinor,
    /// What was found, and the cure.
    NoDriver(String, String),
}

impl Problem {
    pub fn found(&self) -> String {
        match self {
            Self::NoNode(path, _) => format!("{path} is missing"),
            Self::NotADevice(path) => format!("{path} is not a device node"),
            Self::OwnerOnly(path) => format!("only its owner can open {path}"),
            Self::NoRenderNode => "the kernel gives it no render node".to_owned(),
            Self::SameAddress => "another KFD node has the same PCI address".to_owned(),
            Self::Excluded => "the driver excludes it".to_owned(),
            Self::Mig(_) => "it is in MIG mode, and a worker takes a whole GPU".to_owned(),
            Self::Unreadable(cause) => format!("the driver's description cannot be read: {cause}"),
            Self::NoMinor => "the driver gives it no device minor".to_owned(),
            Self::NoDriver(found, _) => found.clone(),
        }
    }

    pub fn cure(&self) -> String {
        match self {
            Self::NoNode(_, cure) | Self::NoDriver(_, cure) => cure.clone(),
            Self::NotADevice(path) => format!("remove {path}, and load the driver again"),
            Self::OwnerOnly(path) => {
                format!("run `sudo chmod g+rw {path}`, and mend its udev rule")
            }
            Self::NoRenderNode | Self::SameAddress => "see what `dmesg` says of amdgpu".to_owned(),
            Self::Excluded => "take it out of the module's option NVreg_ExcludedGpus".to_owned(),
            Self::Mig(id) => {
                format!("remove its instances, and run `sudo nvidia-smi -i {id} -mig 0`")
            }
            Self::Unreadable(_) => "see what `dmesg` says of NVRM".to_owned(),
            Self::NoMinor => "wake it with `nvidia-smi`, or install a newer driver".to_owned(),
        }
    }

    pub fn is_of_permission(&self) -> bool {
        matches!(self, Self::OwnerOnly(_))
    }
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; {}", self.found(), self.cure())
    }
}
