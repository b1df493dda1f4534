//! The names of LLVM's subprojects and back ends, for detecting typos. An unknown name is not an error,
//! because LLVM keeps adding names.

use super::Build;
use crate::ui;

/// The names listed in llvm/CMakeLists.txt and runtimes/CMakeLists.txt.
const SUBPROJECTS: &str = "all bolt clang clang-tools-extra compiler-rt cross-project-tests flang \
    flang-rt libc libclc libcxx libcxxabi libsycl libunwind lld lldb llvm-libgcc mlir offload openmp \
    orc-rt polly pstl";
/// The names listed in llvm/CMakeLists.txt, where they are case-sensitive.
const BACK_ENDS: &str = "all host Native AArch64 AMDGPU ARM AVR BPF Hexagon Lanai LoongArch Mips \
    MSP430 NVPTX PowerPC RISCV Sparc SPIRV SystemZ VE WebAssembly X86 XCore";

impl Build {
    /// Returns `targets` in LLVM's spelling. An entry may be a semicolon-separated CMake list.
    pub fn back_ends(&self) -> Vec<&str> {
        let spell = |typed| BACK_ENDS.split(' ').find(|it| it.eq_ignore_ascii_case(typed));
        let typed = self.targets.iter().flat_map(|list| list.split(';')).map(str::trim);
        typed.map(|name| spell(name).unwrap_or(name)).collect()
    }

    /// Returns each unknown name that resembles a known name, followed by a "did you mean" suggestion.
    pub(super) fn misspellings(&self) -> Vec<String> {
        let misspelling = |name: &str, known: &str| {
            if known.split(' ').any(|it| it == name) {
                return None;
            }
            ui::suggestion(name, known.split(' ')).map(|question| format!("`{name}`; {question}"))
        };
        let lists = [&self.projects, &self.runtimes, &self.gpu_runtimes];
        let subprojects = lists.into_iter().flat_map(|list| list.names());
        let back_ends =
            self.back_ends().into_iter().filter_map(|name| misspelling(name, BACK_ENDS));
        subprojects.filter_map(|name| misspelling(&name, SUBPROJECTS)).chain(back_ends).collect()
    }
}
