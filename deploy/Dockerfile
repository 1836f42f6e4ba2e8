# From the repository's root: docker build --file deploy/Dockerfile --tag pagescan .

FROM rust:1-trixie AS build
# libprotobuf-dev has the standard .proto files, which those of etcd import.
RUN apt-get update && apt-get install --yes --no-install-recommends protobuf-compiler libprotobuf-dev python3-pip
RUN pip install --no-deps --target /cuda 'nvidia-cuda-nvrtc==13.0.*'
COPY . /source
RUN cargo install --locked --features etcd --path /source/cli --root /pagescan

FROM debian:trixie-slim
# curl is for Compose's health checks.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl && rm -r /var/lib/apt/lists
COPY --from=build /cuda /opt/cuda
COPY --from=build /pagescan/bin/pagescan /usr/local/bin/
ENV PAGESCAN_CUDA_LIBS=/opt/cuda/nvidia/cu13/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    XDG_STATE_HOME=/state
# Mount volumes here for sidecar indexes and for the tables of `serve`, and on /var/tmp for queries that spill.
RUN install --directory --owner 65532 --group 65532 /indexes /state
USER 65532:65532
ENTRYPOINT ["pagescan"]
