//! A GPU's hardware error counters, from the files that amdgpu and the PCI core keep in sysfs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::snapshot::{FileQuery, Snapshot};
use super::{Host, PciAddress, pci};
use crate::error::Error;
use crate::link::Link;
use crate::ui;

const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// Describes how to read one error counter. The agent gets `COUNTERS` as JSON, and reads the same
/// counters from inside a worker.
#[derive(Serialize)]
pub struct Counter {
    pub name: &'static str,
    /// A plural noun for what is counted.
    pub title: &'static str,
    /// Globs, relative to the device's directory. The counter is the sum over all matching files.
    files: &'static [&'static str],
    /// A regular expression whose capture group matches the count in a file. If the expression has no
    /// group, the count is the number of matches.
    pattern: &'static str,
    /// Whether one such error ends the program that is running on the GPU.
    pub is_fatal: bool,
}

/// amdgpu has one file for each block of the chip. MI300 and later chips use the `aca_` names.
const RAS_BLOCKS: &[&str] = &["ras/*_err_count", "ras/aca_*"];

/// `xgmi_error` is left out, because reading that file resets its value.
pub const COUNTERS: [Counter; 7] = [
    Counter {
        name: "uncorrected",
        title: "uncorrected errors",
        files: RAS_BLOCKS,
        pattern: "(?m)^ue: ([0-9]+)",
        is_fatal: true,
    },
    Counter {
        name: "corrected",
        title: "corrected errors",
        files: RAS_BLOCKS,
        pattern: "(?m)^ce: ([0-9]+)",
        is_fatal: false,
    },
    Counter {
        name: "bad_pages",
        title: "bad memory pages",
        files: &["ras/gpu_vram_bad_pages"],
        pattern: "(?m) : [RPF]$",
        is_fatal: false,
    },
    Counter {
        name: "pcie_fatal",
        title: "fatal PCIe errors",
        files: &["aer_dev_fatal"],
        pattern: "(?m)^TOTAL_ERR_FATAL ([0-9]+)",
        is_fatal: true,
    },
    Counter {
        name: "pcie_nonfatal",
        title: "non-fatal PCIe errors",
        files: &["aer_dev_nonfatal"],
        pattern: "(?m)^TOTAL_ERR_NONFATAL ([0-9]+)",
        is_fatal: false,
    },
    Counter {
        name: "pcie_corrected",
        title: "corrected PCIe errors",
        files: &["aer_dev_correctable"],
        pattern: "(?m)^TOTAL_ERR_COR ([0-9]+)",
        is_fatal: false,
    },
    Counter {
        name: "pcie_replays",
        title: "PCIe replays",
        files: &["pcie_replay_count"],
        pattern: "^([0-9]+)",
        is_fatal: false,
    },
];

/// One device's counters, by name. A counter that the device lacks, or cannot report now, is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorCounts(pub BTreeMap<String, u64>);

impl Counter {
    /// Returns the sum of the counts in the files' texts, or `None` if there is no file or any file has
    /// no count. During a GPU reset, for example, amdgpu's files read "Query currently inaccessible".
    fn sum<'a>(&self, texts: impl IntoIterator<Item = Option<&'a str>>) -> Option<u64> {
        let pattern = Regex::new(self.pattern).expect("the patterns are constants");
        let count = |text: Option<&str>| match pattern.captures_len() {
            1 => Some(pattern.find_iter(text?).count() as u64),
            _ => pattern.captures(text?)?[1].parse().ok(),
        };
        let counts: Vec<u64> = texts.into_iter().map(count).collect::<Option<_>>()?;
        counts.into_iter().reduce(u64::saturating_add)
    }
}

impl ErrorCounts {
    /// Iterates over the counters that are above zero.
    pub fn nonzero(&self) -> impl Iterator<Item = (&'static Counter, u64)> {
        let counts =
            COUNTERS.iter().filter_map(|counter| Some((counter, *self.0.get(counter.name)?)));
        counts.filter(|(_, count)| *count > 0)
    }

    /// Returns by how much each counter has risen. A counter that `earlier` lacks is left out.
    pub fn since(&self, earlier: &Self) -> Self {
        let rise = |(name, now): (&String, &u64)| {
            Some((name.clone(), now.checked_sub(*earlier.0.get(name)?).filter(|rise| *rise > 0)?))
        };
        Self(self.0.iter().filter_map(rise).collect())
    }

    /// Returns a list such as `corrected errors 3, PCIe replays 1`, or None if all counters are zero.
    pub fn describe(&self) -> Option<String> {
        let parts = self.nonzero().map(|(counter, count)| format!("{} {count}", counter.title));
        Some(Vec::from_iter(parts).join(", ")).filter(|text| !text.is_empty())
    }
}

impl Host {
    /// Reads the counters of each GPU's PCI device, which the GPU's partitions share. `Host::read`
    /// leaves the counters out, because reading them wakes a GPU, and can block if the GPU has hung.
    /// Counters that cannot be read in time cause a warning, and are absent.
    pub async fn error_counts(&self, link: &Link) -> BTreeMap<PciAddress, ErrorCounts> {
        let mut devices =
            BTreeMap::from_iter(self.gpus.iter().map(|gpu| (gpu.pci, ErrorCounts::default())));
        let directory = |address: &PciAddress| format!("{}{address}/", pci::DEVICES);
        let files = BTreeSet::from_iter(COUNTERS.iter().flat_map(|it| it.files));
        let globs = Vec::from_iter(
            devices.keys().flat_map(|address| files.iter().map(|file| directory(address) + file)),
        );
        let queries = Vec::from_iter(globs.iter().map(|glob| FileQuery::Text(glob)));
        let read =
            timeout(READ_TIMEOUT, Snapshot::gather_by_script(link, &self.gpu_root, &queries));
        let snapshot =
            match read.await.unwrap_or_else(|_| Err(Error::environment("a GPU does not answer"))) {
                Ok(snapshot) => snapshot.unwrap_or_default(),
                Err(error) => {
                    ui::warn(format_args!("cannot read the GPUs' error counters: {error}"));
                    return devices;
                }
            };
        for (address, counts) in &mut devices {
            let directory = directory(address);
            for counter in &COUNTERS {
                let matches = |name: &str, glob: &str| {
                    glob::Pattern::new(glob).is_ok_and(|it| it.matches(name))
                };
                let files = snapshot.each(&directory, "");
                let files =
                    files.filter(|(name, _)| counter.files.iter().any(|glob| matches(name, glob)));
                let sum = counter.sum(files.map(|(_, text)| text.ok()));
                counts.0.extend(sum.map(|sum| (counter.name.to_owned(), sum)));
            }
        }
        devices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The formats are those of `amdgpu_ras.c`, `amdgpu_device.c` and `pci/pcie/aer.c` in Linux.
    #[test]
    fn each_counter_is_read_from_the_kernels_format() {
        let pages = "0x00000001 : 0x00001000 : R\n0x0001f2a4 : 0x00001000 : P\n0x00000003 : 0x00001000 : F\n";
        let corrected = "RxErr 2\nBadTLP 1\nBadDLLP 0\nRollover 0\nTimeout 0\nNonFatalErr 0\nCorrIntErr 0\nHeaderOF 0\nTOTAL_ERR_COR 2\n";
        let table: [(&str, &[&str], Option<u64>); 12] = [
            ("uncorrected", &["ue: 1\nce: 7\n", "ue: 2\nce: 0\nde: 5\n"], Some(3)),
            ("corrected", &["ue: 1\nce: 7\n", "ue: 2\nce: 1\nde: 5\n"], Some(8)),
            ("corrected", &["ue: 0\nce: 18446744073709551615\n", "ue: 0\nce: 1\n"], Some(u64::MAX)),
            ("uncorrected", &["ue: 1\nce: 7\n", "Query currently inaccessible\n"], None),
            ("uncorrected", &[], None),
            ("bad_pages", &[pages], Some(3)),
            ("bad_pages", &[""], Some(0)),
            ("pcie_corrected", &[corrected], Some(2)),
            (
                "pcie_fatal",
                &["Undefined 0\nDLP 1\ndev_fatal_errs_bit[3] 1\nTOTAL_ERR_FATAL 2\n"],
                Some(2),
            ),
            ("pcie_nonfatal", &["Undefined 0\nUnsupReq 4\nTOTAL_ERR_NONFATAL 4\n"], Some(4)),
            ("pcie_fatal", &["TOTAL_ERR_NONFATAL 4\n"], None),
            ("pcie_replays", &["12\n"], Some(12)),
        ];
        for (name, texts, expected) in table {
            let counter = COUNTERS.iter().find(|counter| counter.name == name).unwrap();
            assert_eq!(counter.sum(texts.iter().copied().map(Some)), expected, "{name} {texts:?}");
        }
    }

    #[test]
    fn only_a_counter_that_was_known_and_is_higher_has_risen() {
        let counts = |pairs: &[(&str, u64)]| {
            ErrorCounts(pairs.iter().map(|(name, count)| (name.to_string(), *count)).collect())
        };
        let before = counts(&[("corrected", 2), ("uncorrected", 5), ("bad_pages", 1)]);
        let after =
            counts(&[("corrected", 5), ("uncorrected", 0), ("bad_pages", 1), ("pcie_fatal", 9)]);
        assert_eq!(after.since(&before), counts(&[("corrected", 3)]));
    }
}
