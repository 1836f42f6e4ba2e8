# From the repository's root: docker build --file deploy/Dockerfile --tag pagescan .

FROM rust:1-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends protobuf-compiler python3-pip
RUN pip install --no-deps --target /cuda 'nvidia-cuda-nvrtc==13.0.*'
# nvCOMP is NVIDIA's, under its own licence. Without it the host decompresses ZSTD and gzip.
ARG NVCOMP=no
RUN [ "$NVCOMP" = no ] || pip install --no-deps --target /nvcomp 'nvidia-libnvcomp-cu13==6.*'
COPY . /source
RUN mkdir -p /nvcomp && cargo install --locked --features etcd --path /source/cli --root /pagescan

FROM debian:trixie-slim
# curl is for Compose's health checks.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl && rm -r /var/lib/apt/lists
COPY --from=build /cuda /opt/cuda
COPY --from=build /nvcomp /opt/nvcomp
COPY --from=build /pagescan/bin/pagescan /usr/local/bin/
ENV PAGESCAN_CUDA_LIBS=/opt/cuda/nvidia/cu13/lib:/opt/nvcomp/nvidia/libnvcomp/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN install --directory --owner 65532 --group 65532 /indexes
USER 65532:65532
ENTRYPOINT ["pagescan"]
