//! Small git repositories with the shape of llvm-project and llvm-test-suite.
//!
//! The "clang" in this llvm-project is a wrapper that runs the image's clang with `BY_NEW_CLANG`
//! defined. The test-suite's program does not compile without that macro.

use std::collections::BTreeSet;

use super::{Daemon, Lab, docker, free_port};

const LLVM: &str = r#"
cmake_minimum_required(VERSION 3.20)
project(LLVM C)
set(LLVM_ALL_PROJECTS "clang;lld;openmp")
message(STATUS "projects: ${LLVM_ENABLE_PROJECTS}; note: ${NOTE}")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY bin)
add_executable(clang ../clang/driver.c)
add_executable(clang++ ../clang/driver.c)
install(TARGETS clang clang++)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
file(CREATE_LINK /usr/lib/llvm-19/build/utils/lit/lit.py ${CMAKE_BINARY_DIR}/bin/llvm-lit SYMBOLIC)
file(COPY test ../clang/test-clang DESTINATION .)
add_custom_target(check-all COMMAND bin/llvm-lit -s test COMMAND bin/llvm-lit -s test-clang)
add_custom_target(check-openmp COMMAND bin/llvm-lit -s test)
"#;

/// As in the real llvm-project, there is one lit suite for the host, and another for a GPU that is
/// detected or forced.
const RUNTIMES: &str = r#"
cmake_minimum_required(VERSION 3.20)
project(Runtimes C)
set(triples x86_64-unknown-linux-gnu)
if(LIBOMPTARGET_FORCE_AMDGPU_TESTS)
  list(APPEND triples amdgcn-amd-amdhsa)
endif()
foreach(triple IN LISTS triples)
  file(READ ../llvm/test/lit.cfg lit)
  file(WRITE ${CMAKE_BINARY_DIR}/${triple}/lit.cfg "${lit}config.name = 'libomptarget :: ${triple}'")
  file(WRITE ${CMAKE_BINARY_DIR}/${triple}/map.test "RUN: echo '${OPENMP_TEST_FLAGS}' | grep march=gfx90a\n")
endforeach()
add_custom_target(check-offload COMMAND /usr/lib/llvm-19/build/utils/lit/lit.py ${triples})
"#;

const DRIVER: &str = r#"
#include <unistd.h>
int main(int count, char **words) {
  char *all[count + 2];
  all[0] = "/usr/bin/clang", all[1] = "-DBY_NEW_CLANG";
  for (int i = 1; i <= count; i++) all[i + 1] = words[i];
  return execv(all[0], all);
}
"#;

/// Like the real test-suite, this one builds its own tool with `cc`, unless `TEST_SUITE_HOST_CC` is set.
const SUITE: &str = r#"
cmake_minimum_required(VERSION 3.20)
project(test-suite C)
file(COPY lit.cfg DESTINATION .)
add_executable(hello SingleSource/hello.c)
set(TEST_SUITE_HOST_CC cc CACHE STRING "")
add_custom_target(timeit COMMAND ${TEST_SUITE_HOST_CC} ${CMAKE_SOURCE_DIR}/tools/timeit.c -o tool)
add_dependencies(hello timeit)
if(TEST_SUITE_SUBDIRS STREQUAL "External")
  message(STATUS "for ${AMDGPU_ARCHS}")
  file(GLOB roots RELATIVE ${TEST_SUITE_EXTERNALS_DIR}/hip ${TEST_SUITE_EXTERNALS_DIR}/hip/rocm-*)
  foreach(root IN LISTS roots)
    file(WRITE ${CMAKE_BINARY_DIR}/HIP/hello-${root}.test "RUN: ${CMAKE_BINARY_DIR}/hello\n")
  endforeach()
  add_custom_target(hip-tests-all DEPENDS hello)
  add_custom_target(check-hip-simple COMMAND ${TEST_SUITE_LIT} HIP)
  return()
endif()
if(NOT EXISTS "${TEST_SUITE_LIT}" OR NOT OPTFLAGS STREQUAL "-O3")
  message(FATAL_ERROR "lit or the cache script did not arrive")
endif()
file(WRITE ${CMAKE_BINARY_DIR}/SingleSource/hello.test "RUN: ${CMAKE_BINARY_DIR}/hello\n")
"#;

/// Serves a lab's `git/` on loopback. A container on the network `host` can reach the server.
pub struct GitServer {
    pub url: String,
    _daemon: Daemon,
}

impl GitServer {
    pub fn start(lab: &Lab) -> Self {
        Self::start_at(lab, "127.0.0.1")
    }

    /// Also listens at `address`, which is this machine's address on a test's own network.
    pub fn start_at(lab: &Lab, address: &str) -> Self {
        let port = free_port();
        // Run `git-daemon` directly. `git daemon` would start it as a child, which would survive the kill.
        let daemon = format!("{}/git-daemon", lab.sh("git --exec-path").trim());
        let listen = String::from_iter(
            BTreeSet::from([address, "127.0.0.1"]).iter().map(|it| format!(" --listen={it}")),
        );
        let options = format!("--export-all {listen} --port={port} --base-path=git");
        let daemon = Daemon::start(lab, &format!("{daemon} {options}"), port);
        Self { url: format!("git://{address}:{port}"), _daemon: daemon }
    }
}

pub struct Upstream<'a>(&'a Lab);

impl<'a> Upstream<'a> {
    /// Makes `git/llvm-project` and `git/llvm-test-suite`, each with one commit on `main`.
    pub fn new(lab: &'a Lab) -> Self {
        let lit = |name: &str| {
            format!(
                "import lit.formats\nconfig.name = '{name}'\nconfig.suffixes = ['.test']\n\
                 config.test_format = lit.formats.ShTest()\n"
            )
        };
        for (path, text) in [
            ("llvm-project/llvm/CMakeLists.txt", LLVM),
            ("llvm-project/llvm/test/lit.cfg", &lit("LLVM")),
            ("llvm-project/llvm/test/good.test", "RUN: true\n"),
            ("llvm-project/llvm/test/other-target.test", "REQUIRES: vax\nRUN: false\n"),
            ("llvm-project/runtimes/CMakeLists.txt", RUNTIMES),
            ("llvm-project/offload/CMakeLists.txt", "find_package(CUDAToolkit)\n"),
            ("llvm-project/clang/driver.c", DRIVER),
            ("llvm-project/clang/test-clang/lit.cfg", &lit("Clang")),
            ("llvm-project/clang/test-clang/good.test", "RUN: true\n"),
            ("llvm-test-suite/CMakeLists.txt", SUITE),
            ("llvm-test-suite/tools/timeit.c", "int main(void) {}\n"),
            ("llvm-test-suite/lit.cfg", &lit("test-suite")),
            ("llvm-test-suite/cmake/caches/O3.cmake", "set(OPTFLAGS -O3 CACHE STRING \"\")\n"),
            ("llvm-test-suite/SingleSource/hello.c", "int main(void) { return !BY_NEW_CLANG; }\n"),
        ] {
            lab.write(&format!("git/{path}"), text);
        }
        let upstream = Self(lab);
        for repository in ["llvm-project", "llvm-test-suite"] {
            lab.sh(&format!("git init --quiet --initial-branch=main git/{repository}"));
            upstream.commit(repository);
        }
        upstream
    }

    /// Commits all changes, and returns the commit's hash.
    pub fn commit(&self, repository: &str) -> String {
        let script = format!(
            "cd git/{repository}; git add --all
             git -c user.name=Test -c user.email=test@example.org commit --quiet --allow-empty -m Change
             git rev-parse HEAD"
        );
        self.0.sh(&script).trim().to_owned()
    }

    /// Writes the lab's own profile: the shipped `llvm` with these checkouts as its sources, plus `more`.
    pub fn profile(&self, more: &str) {
        self.profile_on("llvm", more);
    }

    /// Like `profile`, but fetches LLVM from `server`, and has no test-suite.
    pub fn profile_from(&self, server: &GitServer) {
        let source =
            format!("sources.llvm = {{ git = '{}/llvm-project', revision = 'main' }}", server.url);
        self.0.write("profiles/@.toml", format!("extends = 'llvm'\ntest-suite = []\n{source}"));
    }

    /// Like `profile`, but extends the shipped GPU profile `parent`. The profile uses the image `sdks`,
    /// and its probe launches no kernel.
    pub fn gpu_profile(&self, parent: &str, more: &str) {
        self.profile_on(parent, &format!("image = 'sdks'\ngpu.probe = 'true'\n{more}"));
    }

    fn profile_on(&self, parent: &str, more: &str) {
        let sources = "sources.llvm.path = 'git/llvm-project'\n\
                       sources.test-suite.path = 'git/llvm-test-suite'";
        self.0.write("profiles/@.toml", format!("extends = '{parent}'\n{sources}\n{more}"));
    }

    /// Runs `test` while `git://upstream/` serves both repositories. The server is on an internal
    /// network that has the lab's name.
    pub fn serving<T>(&self, test: impl FnOnce() -> T) -> T {
        struct Network<'a>(&'a str);
        impl Drop for Network<'_> {
            fn drop(&mut self) {
                docker(&format!("rm --force {}", self.0));
                docker(&format!("network rm {}", self.0));
            }
        }

        let (name, image, root) = (&self.0.name, self.0.build("llvm"), self.0.path("git"));
        let _network = Network(name);
        docker(&format!("network create --internal {name}")).ok();
        let daemon = "git config --global safe.directory \"*\"; \
                      exec git daemon --verbose --export-all --base-path=/git";
        docker(&format!(
            "run --detach --name {name} --network {name} --network-alias upstream --user 0 \
             --volume '{}:/git:ro' {image} sh -c '{daemon}'",
            root.display()
        ))
        .ok();
        super::wait_until("git listens", || {
            docker(&format!("logs {name}")).stderr.contains("Ready")
        });
        test()
    }
}
