# shellcheck shell=bash

# clang_version CLANG prints the major version of CLANG, or nothing if CLANG cannot start.
clang_version() { "$1" -dumpversion 2>/dev/null | cut -d. -f1 || true; }

# sdk_flags CLANG SDK DIRECTORY prints, one to a line, the flags that this clang needs with this SDK.
# The flags may name a header, which the function writes into the directory.
sdk_flags() {
  local version flags=() header=$3/wavefront.h bitcode=$2/amdgcn/bitcode
  version=$(clang_version "$1")
  # From clang 19 on, the default code object version is 6, which ROCm before 6.3 cannot load.
  if ((version >= 19)) && [[ -e $bitcode/oclc_abi_version_500.bc && ! -e $bitcode/oclc_abi_version_600.bc ]]; then
    flags+=(-mcode-object-version=5)
  fi
  # clang 22 dropped a macro that older HIP headers use.
  if ((version >= 22)) && grep -qs __AMDGCN_WAVEFRONT_SIZE "$2"/include/hip/amd_detail/*.h; then
    cat >"$header" <<END
#pragma clang system_header
#if defined(__HIP__) && (defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__))
#define __AMDGCN_WAVEFRONT_SIZE 32
#elif defined(__HIP__)
#define __AMDGCN_WAVEFRONT_SIZE 64
#endif
END
    flags+=(--include="$header")
  fi
  # For OpenMP on NVPTX, clang before 22 rejects the complex 128-bit type that glibc 2.41 declares.
  if ((version < 22)) && [[ -e $2/bin/ptxas ]]; then
    flags+=(-Xopenmp-target=nvptx64-nvidia-cuda -D__TC__=__DC__)
  fi
  if ((${#flags[@]})); then
    printf '%s\n' --start-no-unused-arguments "${flags[@]}" --end-no-unused-arguments
  fi
}
