# shellcheck shell=bash
# The device probe. $BOTYARD_GPU is the worker's GPU, written as DOMAIN:BUS:SLOT.FUNCTION and an optional
# -pN for a partition or -giG-ciC for a MIG instance.
# The variable is empty if Kubernetes chooses the GPU.
# The probe runs no other program before it launches a kernel or the profile's probe command, so the
# earlier checks add almost nothing to a container's start time.
set -u
shopt -s nullglob

fail() { echo "error: $*"; exit 1; }

# An arm64 kernel refuses the linux32 personality unless the CPU has a 32-bit mode.
require_aarch32() { linux32 true 2>/dev/null || fail "the profile needs AArch32, which the CPU lacks"; }

require_cpu_feature() {
  grep -Eq "^(Features|flags)\s*:.* $1( |$)" /proc/cpuinfo ||
    fail "the profile needs the feature $1, which the CPU lacks"
}

require_sve_bits() {
  local bytes
  read -r bytes 2>/dev/null </proc/sys/abi/sve_default_vector_length ||
    fail "the profile needs SVE, which the CPU lacks"
  ((bytes * 8 == $1)) || fail "the profile needs SVE vectors of $1 bits, and the CPU's have $((bytes * 8))"
}

# one_node NODE... fails unless there is exactly one NODE, and the user can open the GPU's device nodes.
# It sets $minor to the number at the end of NODE.
one_node() {
  local node
  (($# == 1)) || fail "the container must see one GPU, and sees $#${1:+: $*}"
  for node in $1 $BOTYARD_GPU_NODES; do
    [[ -c $node && -r $node && (-w $node || $node == /dev/nvidia-caps/*) ]] || fail "the worker's user cannot open $node"
  done
  minor=${1##*[!0-9]}
}

# In a partition's location_id, KFD puts the partition's number in place of the PCI function.
# KFD also hides the GPUs of other containers.
identify_amd() {
  local domain bus slot function partition file key value
  one_node /dev/dri/renderD*
  [[ $BOTYARD_GPU ]] || return 0
  IFS=':.-' read -r domain bus slot function partition <<<"$BOTYARD_GPU"
  partition=${partition#p}
  for file in "${BOTYARD_HOST_ROOT:-}"/sys/{class,devices/virtual}/kfd/kfd/topology/nodes/*/properties; do
    local -A node=()
    while read -r key value _ || [[ $key ]]; do
      if [[ $key ]]; then node[$key]=${value%$'\r'}; fi
      key=
    done 2>/dev/null <"$file"
    [[ ${node[drm_render_minor]:-} == "$minor" ]] || continue
    [[ ${node[domain]:-0} == $((16#$domain)) ]] || break
    (((${node[location_id]:-0} & 0xffff) == (16#$bus << 8 | 16#$slot << 3 | ${partition:-$function}))) && return
  done
  fail "/dev/dri/renderD$minor is not the node of $BOTYARD_GPU; nodes can move when the host restarts"
}

identify_nvidia() {
  local driver=${BOTYARD_HOST_ROOT:-}/proc/driver/nvidia address gpu_instance compute_instance
  local moved="nodes can move when the host restarts" information access
  one_node /dev/nvidia[0-9]*
  [[ $BOTYARD_GPU ]] || return 0
  IFS=- read -r address gpu_instance compute_instance <<<"$BOTYARD_GPU"
  information=$driver/gpus/$address/information
  [[ -r $information && $(<"$information") =~ Device\ Minor:[[:space:]]*([0-9]+) && ${BASH_REMATCH[1]} == "$minor" ]] ||
    fail "/dev/nvidia$minor is not the node of $BOTYARD_GPU; $moved"
  [[ $gpu_instance ]] || return 0
  for access in "$driver/capabilities/gpu$minor/mig/$gpu_instance"{,"/$compute_instance"}/access; do
    [[ -r $access && $(<"$access") =~ DeviceFileMinor:[[:space:]]*([0-9]+) ]] ||
      fail "the MIG instance $BOTYARD_GPU is gone; the driver forgets its instances when the host restarts"
    [[ -c /dev/nvidia-caps/nvidia-cap${BASH_REMATCH[1]} ]] || fail "the container lacks a node of $BOTYARD_GPU; $moved"
  done
}

identify_intel() {
  one_node /dev/dri/renderD*
  [[ ! $BOTYARD_GPU || -e ${BOTYARD_HOST_ROOT:-}/sys/bus/pci/devices/$BOTYARD_GPU/drm/renderD$minor ]] ||
    fail "/dev/dri/renderD$minor is not the node of $BOTYARD_GPU; nodes can move when the host restarts"
}

# A faulty GPU hangs as often as it reports an error, so each launch has a time limit.
launch() { timeout --verbose --kill-after=5 120 "$@"; }

# launch_kernel VENDOR SOURCE compiles and runs a kernel. The probe tests the GPU, not the SDKs, so
# success with any one SDK is enough. On AMD, the kernel is built without device libraries: it needs
# none, and the image's clang may be too old to read them.
# A long-lived worker probes before every build, and so keeps the program in $BOTYARD_KEPT_KERNEL.
launch_kernel() {
  local externals=${BOTYARD_EXTERNALS:-/Externals} program=/tmp/botyard-probe sdk sdks language options flags
  local kept=${BOTYARD_KEPT_KERNEL:-}
  if [[ -x $kept ]]; then
    launch "$kept" || fail "no kernel runs on $BOTYARD_GPU"
    return
  fi
  if [[ $1 == amd ]]; then sdks=("$externals"/hip/rocm-*); else sdks=("$externals"/cuda/cuda-*); fi
  for sdk in "${sdks[@]}"; do
    if [[ $1 == amd ]]; then
      language=hip options=(-nogpulib --rocm-path="$sdk" --hip-link "-Wl,-rpath,$sdk/lib")
    else
      language=cuda options=(--cuda-path="$sdk" -L"$sdk/lib64" "-Wl,-rpath,$sdk/lib64" -lcudart)
    fi
    echo "With ${sdk##*/}:"
    echo "$2" >$program.cu
    mapfile -t flags < <(sdk_flags clang++ "$sdk" /tmp)
    clang++ -w -O1 "${flags[@]}" --offload-arch="$BOTYARD_GPU_ARCH" -x "$language" $program.cu \
      "${options[@]}" -o $program || continue
    launch $program || continue
    [[ ! $kept ]] || { install -D $program "$kept.new" && mv "$kept.new" "$kept"; }
    return 0
  done
  [[ -e $program ]] || fail "the image's clang compiles for $BOTYARD_GPU_ARCH with no SDK under" \
    "$externals, so the GPU is untried; use a newer image, or set the profile's gpu.probe"
  fail "no kernel runs on $BOTYARD_GPU"
}
