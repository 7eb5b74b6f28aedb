# NCCL for your archs in a slim image. From the top of the repository:
#
#   docker build -f examples/docker/cuda.Dockerfile --build-arg ARCH="8.0;9.0" -t nccl .
#
# The base needs no CUDA: buildkit provisions the compiler, and it stays in the cache mount.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ git make python3-venv
# In an environment of its own, so that its cmake and ninja shadow nobody's.
COPY . /buildkit
RUN python3 -m venv /opt/buildkit && /opt/buildkit/bin/pip install --no-cache-dir /buildkit \
    && ln -s /opt/buildkit/bin/buildkit /usr/bin/

ARG CUDA=12.8
ARG ARCH=9.0
# For a quick trial, build few kernels: --build-arg KERNELS=SendRecv
ARG KERNELS=
RUN --mount=type=cache,target=/var/cache/buildkit \
    buildkit install nccl==2.29.7 --cuda "$CUDA" --arch "$ARCH" -o "nccl.kernels=$KERNELS" \
    --prefix /build --cache-dir /var/cache/buildkit

# Your own program goes here.
COPY examples/docker/nccl-version.c /src/
RUN buildkit run --prefix /build -- cc /src/nccl-version.c -lnccl -o /src/nccl-version

# The libraries alone, without headers and static libraries.
ARG PREFIX=/opt/gpu
RUN buildkit export --runtime --prefix /build --out "$PREFIX"

FROM ${BASE}
ARG PREFIX=/opt/gpu
COPY --from=build ${PREFIX} ${PREFIX}
COPY --from=build /src/nccl-version /usr/local/bin/
RUN echo "$PREFIX/lib" > /etc/ld.so.conf.d/gpu.conf && ldconfig
# These make NVIDIA's container runtime bring in the host's driver.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["nccl-version"]
