# Both images. From the root of the checkout:
#
#   docker build -f deploy/docker/Dockerfile --target scheduler -t reprise-scheduler:0.1.0 .
#   docker build -f deploy/docker/Dockerfile --target worker -t reprise-worker:0.1.0 .
#
# The target worker-cpu is a worker without CUDA. `./run test-install` runs the stages on BASE.
ARG BASE=debian:12-slim
ARG CUDA_BUILD_BASE=nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG CUDA_BASE=nvidia/cuda:13.0.0-runtime-ubuntu24.04
# Installed by name, since not every CUDA image has NCCL. It must be built for that CUDA.
ARG NCCL_VERSION=*+cuda13.0

# Each image installs the Debian package, so it holds exactly the libraries that were linked.
FROM ${BASE} AS build
COPY . /src
RUN /src/run package /package

FROM ${CUDA_BUILD_BASE} AS build-cuda
ARG NCCL_VERSION
RUN apt-get update && apt-get install -y --no-install-recommends --allow-change-held-packages \
    "libnccl2=${NCCL_VERSION}" "libnccl-dev=${NCCL_VERSION}"
COPY . /src
RUN /src/run package /package

FROM ${BASE} AS installed
RUN --mount=from=build,source=/package,target=/package \
    apt-get update && apt-get install -y --no-install-recommends /package/*.deb && \
    rm -r /var/lib/apt/lists/* && install -d -o 65532 -g 65532 /models
USER 65532:65532

FROM installed AS scheduler
EXPOSE 50051 8000
ENTRYPOINT ["reprise-scheduler"]

FROM installed AS worker-cpu
ENV HF_HOME=/models XDG_CACHE_HOME=/models/.cache
EXPOSE 50052
ENTRYPOINT ["reprise-worker"]

FROM ${CUDA_BASE} AS worker
ARG NCCL_VERSION
RUN --mount=from=build-cuda,source=/package,target=/package \
    apt-get update && apt-get install -y --no-install-recommends --allow-change-held-packages \
    /package/*.deb "libnccl2=${NCCL_VERSION}" && \
    rm -r /var/lib/apt/lists/* && install -d -o 65532 -g 65532 /models
USER 65532:65532
ENV HF_HOME=/models XDG_CACHE_HOME=/models/.cache
EXPOSE 50052
ENTRYPOINT ["reprise-worker"]
