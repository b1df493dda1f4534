//! PCI addresses, and the devices' attributes in sysfs.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::snapshot::{FileQuery, Snapshot};
use crate::config::Vendor;

pub const DEVICES: &str = "sys/bus/pci/devices/";

pub const FILES: &[FileQuery] = &[
    FileQuery::Text("sys/bus/pci/devices/*/class"),
    FileQuery::Text("sys/bus/pci/devices/*/vendor"),
    FileQuery::Text("sys/bus/pci/devices/*/device"),
    FileQuery::Link("sys/bus/pci/devices/*/driver"),
    FileQuery::Text("sys/bus/pci/devices/*/numa_node"),
    FileQuery::Status("sys/bus/pci/devices/*/drm/renderD*"),
];

/// The PCI classes of display controllers and of processing accelerators, such as AMD's MI300.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

/// A GPU on the PCI bus, whether or not a driver is bound to it.
#[derive(Clone, Debug)]
pub struct Card {
    pub pci: PciAddress,
    pub vendor: Vendor,
    /// The PCI class, such as `0x030000`.
    pub class: String,
    pub driver: Option<String>,
}

pub fn cards(snapshot: &Snapshot) -> Vec<Card> {
    let card = |(address, class): (&str, Result<&str, &str>)| {
        let class =
            class.ok().filter(|class| GPU_CLASSES.iter().any(|start| class.starts_with(start)))?;
        let file = |name| snapshot.text(&format!("{DEVICES}{address}/{name}"));
        let vendor = match file("vendor")? {
            "0x1002" => Vendor::Amd,
            "0x10de" => Vendor::Nvidia,
            "0x8086" if class.starts_with(GPU_CLASSES[0]) => Vendor::Intel,
            _ => return None,
        };
        let driver = file("driver").and_then(|link| link.rsplit('/').next()).map(str::to_owned);
        Some(Card { pci: address.parse().ok()?, vendor, class: class.to_owned(), driver })
    };
    snapshot.each(DEVICES, "/class").filter_map(card).collect()
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr,
)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    pub(super) fn device_id(self, snapshot: &Snapshot) -> Option<u16> {
        let text = snapshot.text(&format!("{DEVICES}{self}/device"))?;
        u16::from_str_radix(text.trim_start_matches("0x"), 16).ok()
    }

    /// Returns the N of the device's `/dev/dri/renderDN`.
    pub(super) fn render_minor(self, snapshot: &Snapshot) -> Option<u32> {
        let prefix = format!("{DEVICES}{self}/drm/renderD");
        snapshot.paths().find_map(|path| path.strip_prefix(&prefix)?.parse().ok())
    }

    /// Returns `None` if the NUMA node is unknown, which the kernel reports as -1.
    pub(super) fn numa_node(self, snapshot: &Snapshot) -> Option<u32> {
        snapshot.text(&format!("{DEVICES}{self}/numa_node"))?.parse().ok()
    }
}

impl Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(formatter, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

/// Accepts the formats of the kernel, lspci (no domain) and nvidia-smi (eight-digit domain, upper
/// case).
impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (slot, function) = text.trim().rsplit_once('.')?;
            let mut parts = slot.rsplitn(3, ':');
            let byte = |part| u8::from_str_radix(part, 16).ok();
            Some(Self {
                function: byte(function)?,
                device: byte(parts.next()?)?,
                bus: byte(parts.next()?)?,
                domain: u32::from_str_radix(parts.next().unwrap_or("0"), 16).ok()?,
            })
        };
        parse().ok_or_else(|| format!("`{text}` is not a PCI address"))
    }
}
