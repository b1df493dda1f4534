//! Derives the profile that runs botyard's smoke suite in place of a profile's real tests.

use super::source_names::builtin_name;
use super::{External, Profile, TestSuite, Toolchain};
use crate::config::Source;
use crate::config::source::Shipped;

/// The name of the smoke suite's source.
const SMOKE: &str = "botyard-smoke";

impl Profile {
    /// Returns a profile with the same GPUs, limits and compiler flags that runs botyard's smoke
    /// programs and does not build LLVM.
    pub fn smoke(&self) -> Self {
        let upstream = self.test_suite.iter().filter(|it| it.is_like_upstream());
        let mut suites: Vec<TestSuite> = upstream.map(TestSuite::smoke).collect();
        match self.sdk_kind() {
            Some(kind) if suites.iter().all(|suite| suite.external.is_none()) => {
                let (name, external) = match self.gpu_checks().next() {
                    Some(_) => ("openmp", External::Sollve),
                    None => ("kernels", External::native_to(kind)),
                };
                let (name, external) = (builtin_name(name), Some(external));
                suites.push(TestSuite { name, external, ..TestSuite::default() }.smoke());
            }
            None if suites.is_empty() => suites.push(TestSuite::default().smoke()),
            _ => {}
        }
        Self {
            script: None,
            toolchain: self.toolchain.clone().or(Some(Toolchain::Image)),
            sources: [(builtin_name(SMOKE), Source::Shipped { shipped: Shipped::Smoke })].into(),
            check: Vec::new(),
            test_suite: suites,
            ..self.clone()
        }
    }

    pub fn is_smoke(&self) -> bool {
        self.test_suite.iter().any(TestSuite::is_smoke)
    }
}

impl TestSuite {
    /// Keeps the suite's compiler settings, and replaces its programs with the smoke programs.
    fn smoke(&self) -> Self {
        let mut cmake = self.cmake.clone();
        cmake.retain(|key, _| !key.starts_with("TEST_SUITE_SUBDIRS"));
        Self {
            name: self.name.clone(),
            source: builtin_name(SMOKE),
            external: self.external,
            flags: self.flags.clone(),
            cmake,
            ..Self::default()
        }
    }

    pub fn is_smoke(&self) -> bool {
        &*self.source == SMOKE
    }
}
