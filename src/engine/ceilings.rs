//! The highest resource limits that an engine can give a container. A container that asks for more does
//! not start.

use crate::error::Result;
use crate::link::Link;

/// A process may raise its hard limits only with this capability, and only outside a user namespace.
const CAP_SYS_RESOURCE: u64 = 1 << 24;
/// botyard's default for a container's limit on open files. The engines' own defaults differ by a
/// factor of a million. A very high limit is harmful, because some programs try to close every possible
/// descriptor before they start another program.
const USUAL_OPEN_FILES: u64 = 65_536;
/// Linux cannot have more processes than this.
const MOST_PROCESSES: u64 = 1 << 22;

/// The engine does not report its limits, so this script reads the limits of a shell on the same host
/// instead.
const SCRIPT: &str = r#"while read -r line; do echo "$line"; done </proc/self/limits
while read -r key value; do [ "$key" != CapBnd: ] || echo "Capabilities $value"; done </proc/self/status
read -r _ _ count 2>/dev/null </proc/self/uid_map && echo "User ids $count"
read -r count </proc/sys/fs/nr_open && echo "Kernel's open files $count"
true"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ceilings {
    pub open_files: u64,
    /// The highest `RLIMIT_NPROC`. That limit counts a user id's processes across all containers, so it
    /// cannot limit a single container. Every container therefore gets this maximum, and a cgroup
    /// limits the container's own processes.
    pub processes: u64,
    pub locked_memory: u64,
    pub core_dump: u64,
}

impl Ceilings {
    pub const NONE: Self = Self {
        open_files: u64::MAX,
        processes: MOST_PROCESSES,
        locked_memory: u64::MAX,
        core_dump: u64::MAX,
    };

    /// Returns the text that `parse` reads.
    pub(super) async fn read(link: &Link) -> Result<String> {
        link.sh(SCRIPT, &[]).await
    }

    pub(super) fn parse(text: &str, is_rootless: bool) -> Self {
        let word = |key: &str, position| {
            text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().nth(position)
        };
        let number = |key, position| word(key, position).and_then(|it| it.parse::<u64>().ok());
        let capabilities = word("Capabilities", 0).and_then(|it| u64::from_str_radix(it, 16).ok());
        let can_raise = !is_rootless
            && capabilities.is_some_and(|bits| bits & CAP_SYS_RESOURCE != 0)
            && number("User ids", 0).is_none_or(|count| count == u64::from(u32::MAX));
        // In `/proc/self/limits`, the hard limit is the column after the soft limit, and may be the
        // word `unlimited`.
        let hard = |key| number(key, 1).filter(|_| !can_raise).unwrap_or(u64::MAX);
        Self {
            open_files: hard("Max open files")
                .min(number("Kernel's open files", 0).unwrap_or(1 << 20)),
            processes: hard("Max processes").min(MOST_PROCESSES),
            locked_memory: hard("Max locked memory"),
            core_dump: hard("Max core file size"),
        }
    }

    pub fn usual_open_files(&self) -> u64 {
        USUAL_OPEN_FILES.min(self.open_files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hard_limits_hold_unless_the_engine_may_raise_them() {
        let parse = |capabilities: &str, ids: u32, is_rootless| {
            let text = format!(
                "Limit                     Soft Limit           Hard Limit           Units
Max core file size        0                    unlimited            bytes
Max processes             4096                 96345                processes
Max open files            1024                 20000                files
Max locked memory         65536                8388608              bytes
Capabilities {capabilities}\nUser ids {ids}\nKernel's open files 1048576\n"
            );
            Ceilings::parse(&text, is_rootless)
        };
        let hard = Ceilings {
            open_files: 20_000,
            processes: 96_345,
            locked_memory: 8 << 20,
            core_dump: u64::MAX,
        };
        let all = "000001ffffffffff";
        assert_eq!(parse(all, u32::MAX, false), Ceilings { open_files: 1 << 20, ..Ceilings::NONE });
        assert_eq!(parse("000001fffeffffff", u32::MAX, false), hard);
        assert_eq!(parse(all, 65_536, false), hard);
        assert_eq!(parse(all, u32::MAX, true), hard);
    }
}
