# Sourced from the repository's root. Fetches NVRTC into .tools/ and points pagescan at it, unless PAGESCAN_CUDA_LIBS
# already names a folder.

if [ -z "${PAGESCAN_CUDA_LIBS:-}" ]; then
    export PAGESCAN_CUDA_LIBS="$PWD/.tools/nvidia-cuda-nvrtc/nvidia/cu13/lib"
    [ -e "$PAGESCAN_CUDA_LIBS/libnvrtc.so.13" ] ||
        python3 -m pip install --quiet --no-deps --upgrade --target .tools/nvidia-cuda-nvrtc 'nvidia-cuda-nvrtc==13.0.*'
fi
