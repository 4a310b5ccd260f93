#!/usr/bin/env bash
# Tests and benchmarks CubeConv on this machine's GPU, and writes the results into a folder.
# It needs the GPU's driver and, for CUDA, a toolkit with NVRTC in CUDA_PATH or /usr/local/cuda.
#
# usage: run.sh RESULTS [--rehearse] [--race FILTER]
#
# The steps' time limits add up to less than 8 minutes. A rehearsal accepts a software or
# simulated device, and has no limits. A race does nothing but time the layers that FILTER picks
# beside PyTorch, which `python3` or $PYTHON must have.
set -uo pipefail
usage() {
  echo "usage: run.sh RESULTS [--rehearse] [--race FILTER]" >&2
  exit 2
}
[[ $# -ge 1 && $1 != -* ]] || usage
results=$1 rehearsal= race=()
while shift && (($#)); do
  case $1 in
    --rehearse) rehearsal=yes ;;
    --race) (($# > 1)) && shift && race=("$1") || usage ;;
    *) usage ;;
  esac
done
programs=$(mktemp -d) || exit
trap 'rm -rf "$programs"' EXIT
mkdir -p "$results" "$programs/lib" || exit
tar -xJf "$(dirname "$0")/programs.tar.xz" -C "$programs" || exit
: >"$results/summary.txt"

# The machine's own loaders come first; ours only fill the gaps.
installed=$(/sbin/ldconfig -p)
for loader in "$programs"/loaders/*; do
  [[ $installed == *"/${loader##*/}"* ]] || ln -s "$loader" "$programs/lib/"
done
export CUDA_PATH=${CUDA_PATH:-/usr/local/cuda}
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$CUDA_PATH/lib64:$CUDA_PATH/lib:$programs/lib
export CUBECONV_RERUN=1 # There is no Cargo here to rebuild with.

# Container runtimes mount NVIDIA's driver where the loaders do not look.
mounted=/usr/local/nvidia/share
if [[ -z $rehearsal && -f $mounted/vulkan/icd.d/nvidia_icd.json ]]; then
  export VK_DRIVER_FILES=${VK_DRIVER_FILES:-$mounted/vulkan/icd.d/nvidia_icd.json}
  export __EGL_VENDOR_LIBRARY_FILENAMES=${__EGL_VENDOR_LIBRARY_FILENAMES:-$mounted/glvnd/egl_vendor.d/10_nvidia.json}
fi

# step NAME LOG SECONDS COMMAND...
step() {
  local name=$1 log=$results/$2 limit=$3 start=$SECONDS verdict=ok
  shift 3
  [[ -z $rehearsal ]] || limit=0
  timeout --kill-after=3 "$limit" "$@" >>"$log" 2>&1
  case $? in
    0) ;;
    124 | 137) verdict="FAILED: cut off" ;;
    *) verdict=FAILED ;;
  esac
  echo "$name: $verdict after $((SECONDS - start)) s" | tee -a "$results/summary.txt"
}

if ((${#race[@]})); then
  : >"$results/race.log"
  step "race with PyTorch" race.log 470 "$programs/xtask" bench "${race[@]}" --runtime cuda-cpp \
    --peer torch --python "${PYTHON:-python3}" --json "$results/race.json" --chart "$results/race.svg"
  ! grep -q FAILED "$results/summary.txt"
  exit
fi

hardware=(--require-hardware)
[[ -z $rehearsal ]] || hardware=()
# NVRTC takes seconds over each kernel.
declare -A bench_seconds=([cuda-cpp]=200 [vulkan]=70)
for runtime in cuda-cpp vulkan; do
  : >"$results/$runtime.log"
  rm -f "$results/$runtime.json"
  step "$runtime benchmarks" "$runtime.log" "${bench_seconds[$runtime]}" \
    "$programs/xtask" bench --runtime "$runtime" --json "$results/$runtime.json"
done
# The tests spend their time compiling kernels, so they can share the GPU.
for runtime in cuda-cpp vulkan; do
  step "$runtime tests" "$runtime.log" 150 \
    "$programs/xtask" test-gpu --runtime "$runtime" --suites "$programs/suites" "${hardware[@]}" &
done
wait

: >"$results/sanitizer.log"
sanitizer=$(PATH=$PATH:$CUDA_PATH/bin command -v compute-sanitizer)
if [[ -n $sanitizer && -z $rehearsal ]]; then
  step "memory check" sanitizer.log 45 env CUBECONV_RUNTIME=cuda-cpp \
    "$sanitizer" --error-exitcode 1 "$programs/suites" the_heuristic_matches_on_drawn the_unrolled_windows
else
  echo "memory check: not run, for want of compute-sanitizer or a real GPU" | tee -a "$results/summary.txt"
fi

! grep -q FAILED "$results/summary.txt"
