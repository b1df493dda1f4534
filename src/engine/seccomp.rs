//! The seccomp filter of a worker: Docker's default, plus the calls that LLVM's tests need.
//!
//! An engine can replace its default filter, but cannot extend it. `syscalls.txt` and the constants
//! below therefore list what Docker allows a process without capabilities on x86 and Arm. Their source
//! is `seccomp/default.json` in github.com/moby/profiles, at commit 02e898b1.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::store::Digest;

const SYSCALLS: &str = include_str!("syscalls.txt");
/// The address families that are allowed as the first argument of `socket`.
const SOCKET_FAMILIES: [u32; 37] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15, 16, 17, 18, 21, 22, 24, 26, 27, 28, 29, 30,
    31, 32, 33, 35, 36, 39, 41, 42, 43, 44, 45,
];
/// The arguments of `personality`: Linux and linux32, each with and without `UNAME26`.
const PERSONALITIES: [u32; 4] = [0, 8, 0x2_0000, 0x2_0008];
const QUERY_PERSONALITY: u32 = u32::MAX;
/// The flags of `clone` that create a namespace.
const NEW_NAMESPACES: u32 = 0x7e02_0000;
const EPERM: u32 = 1;
const ENOSYS: u32 = 38;

/// Debuggers and ThreadSanitizer add this flag to their personality, to turn address randomization off.
const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;
/// OpenMP's allocators and ROCm's runtime place memory on NUMA nodes with these calls.
const NUMA_SYSCALLS: [&str; 4] =
    ["get_mempolicy", "mbind", "set_mempolicy", "set_mempolicy_home_node"];

#[derive(Clone, Debug, Default)]
pub struct SeccompFilter {
    /// The system calls that the profile's grants add.
    pub granted: BTreeSet<&'static str>,
}

impl SeccompFilter {
    /// Returns the filter in the JSON format that Docker, Podman and Kubernetes all read.
    pub fn text(&self) -> String {
        let names =
            SYSCALLS.split_whitespace().chain(NUMA_SYSCALLS).chain(self.granted.iter().copied());
        let personalities = PERSONALITIES.into_iter().flat_map(|it| [it, it | ADDR_NO_RANDOMIZE]);
        let mut rules = vec![
            json!({"names": Vec::from_iter(names), "action": "SCMP_ACT_ALLOW"}),
            allow_if("clone", "SCMP_CMP_MASKED_EQ", NEW_NAMESPACES),
            // A filter cannot see the flags of `clone3`, so that call fails with `ENOSYS`. The C
            // library then falls back to `clone`.
            json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS}),
        ];
        rules.extend(SOCKET_FAMILIES.map(|it| allow_if("socket", "SCMP_CMP_EQ", it)));
        rules.extend(
            personalities
                .chain([QUERY_PERSONALITY])
                .map(|it| allow_if("personality", "SCMP_CMP_EQ", it)),
        );
        let filter = json!({
            "defaultAction": "SCMP_ACT_ERRNO",
            "defaultErrnoRet": EPERM,
            "archMap": [
                {"architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86", "SCMP_ARCH_X32"]},
                {"architecture": "SCMP_ARCH_AARCH64", "subArchitectures": ["SCMP_ARCH_ARM"]},
            ],
            "syscalls": rules,
        });
        filter.to_string()
    }

    /// Returns the digest of `text`. The result is cached, because a plan needs it for every worker.
    pub fn digest(&self) -> Digest {
        static KNOWN: Mutex<BTreeMap<BTreeSet<&str>, Digest>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().expect("nothing panics while it holds the lock");
        *known.entry(self.granted.clone()).or_insert_with(|| Digest::of(self.text().as_bytes()))
    }
}

/// Allows a call if its first argument passes a test. `SCMP_CMP_MASKED_EQ` passes if the argument has
/// none of the bits of `value`.
fn allow_if(name: &str, test: &str, value: u32) -> Value {
    json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "op": test, "value": value}]})
}

/// A container's specification shows the filter's digest, because the filter itself is long.
impl Serialize for SeccompFilter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.digest().serialize(serializer)
    }
}
