# An image for checkrein's pods. Build it from the repository's root:
#
#     docker build -f deploy/kubernetes/Dockerfile -t REGISTRY/checkrein-worker .
#
# Add your project's toolchains and your agents at the end.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git procps python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 agent
# With the same version of checkrein in the image, it is not copied into each pod.
COPY --from=build /usr/local/bin/checkrein /usr/local/bin/checkrein
USER 1000
