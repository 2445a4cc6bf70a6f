# For a CPU-only image, give both arguments the value debian:12.
ARG BUILD_IMAGE=nvidia/cuda:13.0.0-devel-ubuntu24.04
ARG RUN_IMAGE=nvidia/cuda:13.0.0-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
COPY . /src
RUN --mount=type=cache,target=/root/.cache/ccache \
    /src/run tarball && mkdir /opt/quire && tar -xf /src/dist/*.tar.gz -C /opt/quire --strip-components=1

FROM ${RUN_IMAGE}
# Only video, M4A and WebM need this. Set it to nothing for a smaller image.
ARG MEDIA_PACKAGES=ffmpeg
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libucx0 ${MEDIA_PACKAGES} \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home quire \
    && install -d -o quire -g quire /home/quire/.cache /home/quire/.cache/huggingface
COPY --from=build /opt/quire /opt/quire
ENV PATH=/opt/quire/bin:$PATH HF_HOME=/home/quire/.cache/huggingface
USER 10001
WORKDIR /home/quire
EXPOSE 8000
ENTRYPOINT ["quire", "serve"]
