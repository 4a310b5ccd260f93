#!/usr/bin/env bash
# Tests and benchmarks CubeConv on this machine's GPU, and writes the results into a folder.
# It needs the GPU's driver and, for CUDA, NVRTC: in CUDA_PATH, in /usr/local/cuda, or from pip.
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

python=${PYTHON:-python3}
# The folders of an installed Python package, found without the seconds that importing it can take.
package_folders() {
  "$python" -c "import importlib.util as u; print(*u.find_spec('$1').submodule_search_locations, sep='\n')" 2>/dev/null
}
find_toolkit() {
  local folder
  while read -r folder; do
    if compgen -G "$folder/lib*/libnvrtc.so*" >/dev/null; then
      echo "$folder"
      return
    fi
  done < <(echo /usr/local/cuda && package_folders nvidia | sed 's|$|/cu13|')
  echo "There is no NVRTC in /usr/local/cuda or among $python's packages; set CUDA_PATH." >&2
}
export CUDA_PATH=${CUDA_PATH:-$(find_toolkit)}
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
    --peer torch --python "$python" --json "$results/race.json" --chart "$results/race.svg"
  ! grep -q FAILED "$results/summary.txt"
  exit
fi

hardware=(--require-hardware) smaller=()
[[ -z $rehearsal ]] || hardware=() smaller=(--shrink 100)

# The first minute says the most, in case the run is cut short: whether `wgmma` is right, and how one
# layer of each class fares. The check mostly compiles, and is over before PyTorch has started.
: >"$results/wgmma.log"
: >"$results/first.log"
step "wgmma check" wgmma.log 60 "$programs/xtask" test-gpu wgmma_matches_in_every_direction \
  --runtime cuda-cpp --suites "$programs/suites" "${hardware[@]}" &
peer=(--peer torch --eager --python "$python")
if [[ -z $(package_folders torch) ]]; then
  echo "first race: $python has no PyTorch, so the layers are timed alone" | tee -a "$results/summary.txt"
  peer=()
fi
step "first race" first.log 60 "$programs/xtask" bench --first-of-each-class --pass forward \
  --runtime cuda-cpp "${peer[@]}" --json "$results/first.json"
wait

# NVRTC takes seconds over each kernel.
declare -A bench_seconds=([cuda-cpp]=150 [vulkan]=50)
for runtime in cuda-cpp vulkan; do
  : >"$results/$runtime.log"
  rm -f "$results/$runtime.json"
  step "$runtime benchmarks" "$runtime.log" "${bench_seconds[$runtime]}" \
    "$programs/xtask" bench --runtime "$runtime" "${smaller[@]}" --json "$results/$runtime.json"
done
# The tests spend their time compiling kernels, so they can share the GPU.
for runtime in cuda-cpp vulkan; do
  step "$runtime tests" "$runtime.log" 170 \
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
