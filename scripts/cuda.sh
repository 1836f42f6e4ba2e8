# Sourced from the repository's root. Fetches NVIDIA's libraries into .tools/ and points pagescan at them,
# unless PAGESCAN_CUDA_LIBS already names them.

own_libraries=${PAGESCAN_CUDA_LIBS:-}

# A requirement for pip, and the library's path within it.
fetch_library() {
    [ -z "$own_libraries" ] || return 0
    local library="$PWD/.tools/${1%%=*}/$2"
    [ -e "$library" ] || python3 -m pip install --quiet --no-deps --upgrade --target ".tools/${1%%=*}" "$1"
    export PAGESCAN_CUDA_LIBS="${PAGESCAN_CUDA_LIBS:+$PAGESCAN_CUDA_LIBS:}$(dirname "$library")"
}

fetch_library 'nvidia-cuda-nvrtc==13.0.*' nvidia/cu13/lib/libnvrtc.so.13
if nvidia-smi --list-gpus >/dev/null 2>&1; then
    fetch_library 'nvidia-libnvcomp-cu13==6.*' nvidia/libnvcomp/lib64/libnvcomp.so.6
fi
