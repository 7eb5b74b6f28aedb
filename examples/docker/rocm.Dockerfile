# MAGMA and AOTriton on AMD's image. From the top of the repository:
#
#   docker build -f examples/docker/rocm.Dockerfile --build-arg ARCH="gfx90a;gfx942" -t rocm-libraries .
ARG BASE=rocm/dev-ubuntu-24.04:7.0-complete

FROM ${BASE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ git make python3-venv
COPY . /buildkit
RUN python3 -m venv /opt/buildkit && /opt/buildkit/bin/pip install --no-cache-dir /buildkit \
    && ln -s /opt/buildkit/bin/buildkit /usr/bin/

ARG PACKAGES="magma aotriton"
ARG ROCM=7.0
ARG ARCH="gfx90a;gfx942"
RUN --mount=type=cache,target=/var/cache/buildkit \
    buildkit install $PACKAGES --rocm "$ROCM" --arch "$ARCH" --prefix /build --cache-dir /var/cache/buildkit
# To compile against them in the last stage, install into /opt/gpu and leave this out.
RUN buildkit export --runtime --prefix /build --out /opt/gpu

# The same base, because the libraries use its ROCm.
FROM ${BASE}
COPY --from=build /opt/gpu /opt/gpu
RUN echo /opt/gpu/lib > /etc/ld.so.conf.d/gpu.conf && ldconfig
