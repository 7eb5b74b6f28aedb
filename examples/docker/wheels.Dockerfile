# Wheels of xformers and FlashInfer, each for its own archs. From the top of the repository:
#
#   docker build -f examples/docker/wheels.Dockerfile --target wheels --output dist .   # only the wheels, into dist/
#   docker build -f examples/docker/wheels.Dockerfile -t serving .                      # an image with no compiler
ARG BASE=debian:12-slim

FROM ${BASE} AS torch
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-venv
ARG TORCH=torch==2.14.1
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir "$TORCH"
ENV PATH="/opt/venv/bin:${PATH}"

FROM torch AS tools
RUN apt-get update && apt-get install -y --no-install-recommends g++ git make python3-dev
COPY . /buildkit
RUN /usr/bin/python3 -m venv /opt/buildkit && /opt/buildkit/bin/pip install --no-cache-dir /buildkit \
    && ln -s /opt/buildkit/bin/buildkit /usr/bin/
ENV BUILDKIT_CACHE_DIR=/var/cache/buildkit

# No --cuda below: the toolkit follows the torch that is installed.
FROM tools AS xformers
ARG XFORMERS_ARCH="8.0;9.0a"
RUN --mount=type=cache,target=/var/cache/buildkit \
    buildkit wheel xformers --arch "$XFORMERS_ARCH" --out /wheels

FROM tools AS flashinfer
ARG FLASHINFER_ARCH="9.0a;10.0a"
# Such as "-o flashinfer.kernels=norm,decode". Without it, the whole default set is compiled.
ARG FLASHINFER_OPTIONS=""
RUN --mount=type=cache,target=/var/cache/buildkit \
    buildkit wheel flashinfer --arch "$FLASHINFER_ARCH" $FLASHINFER_OPTIONS --out /wheels

FROM scratch AS wheels
COPY --from=xformers /wheels/ /
COPY --from=flashinfer /wheels/ /

FROM torch
# Naming torch again keeps pip from replacing it for some other requirement.
ARG TORCH=torch==2.14.1
RUN --mount=type=bind,from=wheels,target=/wheels pip install --no-cache-dir "$TORCH" /wheels/*.whl
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
