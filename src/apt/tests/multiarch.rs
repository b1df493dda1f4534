//! Architecture qualifiers and the Multi-Arch rules, with amd64 as the native architecture.

use crate::apt::architecture::Architecture;
use crate::apt::package::{IndexOrigin, parse_all};
use crate::apt::{Index, Package, Repository, assign_stages, resolve, resolve_multiarch};
use crate::config::{Arch, Request};
use crate::store::Digest;

/// Each entry is `NAME VERSION ARCH`, then any fields, all separated by semicolons. An entry whose
/// architecture is `any` is in every list.
const ARCHIVE: [&str; 19] = [
    "libc 2 any; Multi-Arch: same; Provides: abi; Conflicts: abi",
    "sed 1 any; Essential: yes; Multi-Arch: foreign; Pre-Depends: libc",
    "debconf 1 all; Multi-Arch: foreign; Provides: debconf-2",
    "data 1 all",
    "python 1 any; Multi-Arch: allowed",
    "make 1 any; Multi-Arch: foreign",
    "builder 1 any; Depends: make",
    "libz 1 any; Multi-Arch: same; Pre-Depends: libc (>= 2); Depends: debconf-2, make",
    "libpy 1 any; Multi-Arch: same; Depends: python:any",
    "libabi 1 any; Multi-Arch: same; Depends: abi",
    "libdata 1 any; Multi-Arch: same; Depends: data",
    "module 1 any; Depends: python",
    "libskew 1 any; Multi-Arch: same",
    "libskew 2 amd64; Multi-Arch: same",
    "rival 1 amd64; Conflicts: libpy",
    "picky 1 amd64; Conflicts: libskew:i386",
    "own 1 amd64; Depends: libc:amd64 (>= 2)",
    "cross 1 amd64; Depends: libskew:i386 | data",
    "helper 1 i386; Depends: libc:amd64",
];

fn index(arch: Arch) -> Index {
    let stanza = |entry: &str| {
        let (head, fields) = entry.split_once("; ").unwrap_or((entry, "Section: none"));
        let words = Vec::from_iter(head.split(' '));
        format!(
            "Package: {}\nVersion: {}\nArchitecture: {}\nFilename: a\nSize: 1\nSHA256: {}\n{}\n\n",
            words[0],
            words[1],
            words[2].replace("any", &arch.to_string()),
            Digest::of(head.as_bytes()).hex(),
            fields.replace("; ", "\n")
        )
    };
    let origin = IndexOrigin { repository: Repository::Debian, seen: None, priority: 500 };
    Index::new(parse_all(&ARCHIVE.map(stanza).concat(), arch, &origin).unwrap())
}

fn requests(names: &str) -> Vec<Request> {
    names.split(' ').map(Request::any).collect()
}

fn solve(native: &Index, names: &str) -> Result<Vec<Package>, String> {
    resolve_multiarch(native, &[(Arch::I386, index(Arch::I386))], &requests(names))
        .map_err(|unresolved| format!("{}: {}", unresolved.request, unresolved.error))
}

fn shown(packages: &[Package]) -> String {
    Vec::from_iter(packages.iter().map(|it| format!("{}={}", it.name, it.version))).join(" ")
}

#[test]
fn a_foreign_package_gets_its_dependencies_by_the_multi_arch_rules() {
    for (names, wanted) in [
        ("libc libc:i386", "libc=2 libc:i386=2"),
        ("libz:i386", "debconf=1 libc:i386=2 libz:i386=1 make=1"),
        ("libpy:i386", "libpy:i386=1 python=1"),
        ("libc libabi:i386", "libabi:i386=1 libc=2 libc:i386=2"),
        ("abi:i386", "libc:i386=2"),
        ("module:i386", "module:i386=1 python:i386=1"),
        ("builder make:i386", "builder=1 make:i386=1"),
        ("libskew libskew:i386", "libskew=1 libskew:i386=1"),
        ("picky libskew libc:i386", "libc:i386=2 libskew=2 picky=1"),
        ("helper:i386", "helper:i386=1 libc=2"),
        ("libc:amd64 data:i386", "data=1 libc=2"),
    ] {
        assert_eq!(shown(&solve(&index(Arch::Amd64), names).unwrap()), wanted, "{names}");
    }
}

#[test]
fn a_set_that_breaks_the_multi_arch_rules_is_refused_with_the_reason() {
    for (names, wanted) in [
        ("sed sed:i386", "only a `Multi-Arch: same` package"),
        ("python module:i386", "module:i386 -> python:i386 conflicts with python"),
        ("libdata:i386", "needs `data`, which no repository has for i386"),
        ("rival libpy:i386", "libpy:i386 conflicts with rival"),
        ("picky libskew:i386", "libskew:i386 conflicts with picky"),
        ("rival:i686", "rival:i686: there is no package called `rival:i386`"),
        ("libc:armhf", "no list of armhf packages"),
    ] {
        let error = solve(&index(Arch::Amd64), names).unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }

    let pinned = ["libskew=2".parse().unwrap(), Request::any("libskew:i386")];
    let outcome =
        resolve_multiarch(&index(Arch::Amd64), &[(Arch::I386, index(Arch::I386))], &pinned);
    assert!(outcome.unwrap_err().error.to_string().contains("must be equal, but are 1 and 2"));
}

#[test]
fn without_a_foreign_request_only_native_packages_are_chosen() {
    let (native, names) = (index(Arch::Amd64), "cross libz own");
    let packages = solve(&native, names).unwrap();
    assert_eq!(packages, resolve(&native, &requests(names)).unwrap());
    assert_eq!(shown(&packages), "cross=1 data=1 debconf=1 libc=2 libz=1 make=1 own=1");
}

#[test]
fn the_packages_of_a_lock_are_kept_for_both_architectures() {
    let mut native = index(Arch::Amd64);
    let mut locked = solve(&native, "libc libc:i386 make").unwrap();
    for package in &mut locked {
        package.version.push_str("~old");
        package.architecture = Architecture::default();
    }
    native.keep(&locked);
    assert_eq!(shown(&solve(&native, "libc libc:i386").unwrap()), "libc=2~old libc:i386=2~old");
    let raised = "debconf=1 libc=2 libc:i386=2 libz:i386=1 make=1~old";
    assert_eq!(shown(&solve(&native, "libc libz:i386").unwrap()), raised);
}

#[test]
fn foreign_packages_are_staged_after_the_essential_set_and_their_own_pre_depends() {
    let mut packages = solve(&index(Arch::Amd64), "sed libz:i386").unwrap();
    assign_stages(&mut packages).unwrap();
    let stages = Vec::from_iter(packages.iter().map(|it| format!("{} {}", it.stage, it.name)));
    assert_eq!(stages, ["0 libc", "0 sed", "1 debconf", "1 libc:i386", "1 make", "2 libz:i386"]);
}
