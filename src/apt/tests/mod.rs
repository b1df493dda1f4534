//! Resolution and ordering, on indexes small enough to read.

mod against_apt;
mod multiarch;

use super::package::{IndexOrigin, parse_all};
use super::{Index, Package, Repository, assign_stages, resolve};
use crate::config::{Arch, Request};
use crate::store::Digest;

/// Each entry is `NAME VERSION`, then any fields, all separated by semicolons.
fn packages(entries: &[&str], priority: i32) -> Vec<Package> {
    let paragraph = |entry: &&str| {
        let (head, fields) = entry.split_once("; ").unwrap_or((entry, "Section: none"));
        let (name, version) = head.split_once(' ').unwrap();
        format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\nFilename: a\nSize: 1\n\
             SHA256: {}\n{}\n\n",
            Digest::of(head.as_bytes()).hex(),
            fields.replace("; ", "\n")
        )
    };
    let origin = IndexOrigin { repository: Repository::Debian, seen: None, priority };
    parse_all(&entries.iter().map(paragraph).collect::<String>(), Arch::Amd64, &origin).unwrap()
}

fn index(entries: &[&str]) -> Index {
    Index::new(packages(entries, 500))
}

/// Returns the solution in the form `a=1 b=2`, or the error's report.
fn answer(index: &Index, requests: &str) -> String {
    let requests: Vec<Request> = requests.split(' ').map(|it| it.parse().unwrap()).collect();
    match resolve(index, &requests) {
        Ok(found) => found
            .iter()
            .map(|it| format!("{}={}", it.name, it.version))
            .collect::<Vec<_>>()
            .join(" "),
        Err(unresolved) => unresolved.error.report(),
    }
}

#[test]
fn relations_are_resolved_as_policy_says() {
    for (entries, requests, wanted) in [
        (&["a 1.9", "a 1.10", "a 1.10~rc1"][..], "a", "a=1.10"),
        (&["a 1", "a 2"], "a=1", "a=1"),
        (&["a 1; Depends: b (<< 2); Recommends: c", "b 1", "b 2", "c 1"], "a", "a=1 b=1"),
        (&["a 1; Pre-Depends: gone | b:any | c", "b 1", "c 1"], "a", "a=1 b=1"),
        (&["a 1; Depends: b | c", "b 1", "c 1"], "a c", "a=1 c=1"),
        (&["a 1; Depends: v (>= 2)", "b 3; Provides: v", "c 1; Provides: v (= 2)"], "a", "a=1 c=1"),
        (&["a 1; Provides: v; Conflicts: v"], "v", "a=1"),
        (&["a 1; Depends: b | c", "b 1; Breaks: a (<< 2)", "c 1"], "a", "a=1 c=1"),
        (
            &["a 1; Depends: b | c, d", "b 1; Depends: e", "c 1", "d 1; Conflicts: e", "e 1"],
            "a",
            "a=1 c=1 d=1",
        ),
    ] {
        assert_eq!(answer(&index(entries), requests), wanted, "{entries:?}");
    }
}

#[test]
fn a_set_that_cannot_be_installed_names_the_chain() {
    for (entries, requests, wanted) in [
        (&["a 1; Depends: b", "b 1; Depends: c"][..], "a", "a -> b needs `c`, which no repository"),
        (&["a 1; Depends: b (>= 2)", "b 1"], "a", "but the repositories have only 1"),
        (&["a 1; Depends: b", "b 1; Conflicts: c", "c 1"], "a c", "a -> b conflicts with c"),
        (&["a 1", "a 2"], "a=3", "the repositories have 1 and 2"),
        (&["a 1; Provides: v", "b 1; Provides: v"], "v", "choose among a and b"),
    ] {
        let answer = answer(&index(entries), requests);
        assert!(answer.contains(wanted), "{answer}");
    }
}

#[test]
fn priority_beats_version_and_what_was_kept_beats_both_while_it_fits() {
    let offered = [packages(&["a 3", "new 1; Depends: a (>= 3)"], 500), packages(&["a 2"], 600)];
    let mut index = Index::new(offered.concat());
    assert_eq!(answer(&index, "a"), "a=2");
    index.keep(&packages(&["a 1"], 0));
    assert_eq!(answer(&index, "a"), "a=1");
    assert_eq!(answer(&index, "a new"), "a=3 new=1");
}

#[test]
fn an_answer_is_found_whenever_one_exists_and_is_always_sound() {
    const NAMES: usize = 7;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        // Each package has two dependencies with two alternatives each, and one conflict.
        let rules: Vec<[usize; 5]> =
            (0..NAMES).map(|_| std::array::from_fn(|_| random.usize(..NAMES + 2))).collect();
        let is_sound = |has: &dyn Fn(usize) -> bool| {
            let is_satisfied = |(own, &[a, b, c, d, conflict]): (usize, &[usize; 5])| {
                !has(own)
                    || ((has(a) || has(b))
                        && (has(c) || has(d))
                        && (conflict == own || !has(conflict)))
            };
            has(0) && rules.iter().enumerate().all(is_satisfied)
        };
        let entry = |(own, [a, b, c, d, conflict]): (usize, &[usize; 5])| {
            format!("p{own} 1; Depends: p{a} | p{b}, p{c} | p{d}; Conflicts: p{conflict}")
        };
        let entries: Vec<String> = rules.iter().enumerate().map(entry).collect();
        let index = index(&entries.iter().map(String::as_str).collect::<Vec<_>>());
        match resolve(&index, &[Request::any("p0")]) {
            Ok(found) => assert!(is_sound(&|n| found.iter().any(|it| it.name == format!("p{n}")))),
            Err(_) => {
                assert!(!(0..1 << NAMES).any(|set| is_sound(&|n| set >> n & 1 == 1)), "{entries:?}")
            }
        }
    }
}

#[test]
fn a_pre_depends_is_configured_a_stage_earlier() {
    let mut all = packages(
        &[
            "late 1; Depends: python",
            "python 1; Pre-Depends: minimal",
            "minimal 1; Pre-Depends: libc",
            "dpkg 1; Essential: yes; Pre-Depends: libc",
            "libc 1",
        ],
        500,
    );
    assign_stages(&mut all).unwrap();
    let stages: Vec<_> = all.iter().map(|it| (it.stage, &*it.name)).collect();
    assert_eq!(stages, [(0, "dpkg"), (0, "libc"), (1, "minimal"), (2, "late"), (2, "python")]);

    let mut cycle = packages(&["a 1; Pre-Depends: b", "b 1; Depends: a"], 500);
    assert!(assign_stages(&mut cycle).unwrap_err().to_string().contains("cycle"));
}

#[test]
fn a_large_package_and_what_needs_it_come_after_the_small_ones() {
    let mut all = packages(&["gcc 1; Depends: mpfr", "g++ 1; Depends: gcc", "mpfr 1"], 500);
    all[0].file.size = 20 << 20;
    assign_stages(&mut all).unwrap();
    let stages: Vec<_> = all.iter().map(|it| (it.stage, &*it.name)).collect();
    assert_eq!(stages, [(1, "mpfr"), (2, "g++"), (2, "gcc")]);
}
