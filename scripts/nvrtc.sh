# Sourced from the repository's root. Fetches NVRTC into .tools/ and points pagescan at it.

if [ -z "${PAGESCAN_CUDA_LIBS:-}" ]; then
    export PAGESCAN_CUDA_LIBS="$PWD/.tools/nvrtc/nvidia/cu13/lib"
    if [ ! -e "$PAGESCAN_CUDA_LIBS/libnvrtc.so.13" ]; then
        python3 -m pip install --quiet --no-deps --upgrade --target .tools/nvrtc 'nvidia-cuda-nvrtc==13.0.*'
    fi
fi
