# From the repository's root: docker build --file packaging/Dockerfile --tag a2a-host .
# See docs/install.md.

FROM rust:1.100-bookworm AS build
RUN rustup target add wasm32-wasip2
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package a2a-host

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home a2a-host \
    && install --directory --owner a2a-host --group a2a-host --mode 700 /var/lib/a2a-host
COPY --from=build /source/target/release/a2a-host /usr/local/bin/

# Without namespaces, a root host's children could change the mode of the system's files.
USER 10001
ENV A2A_HOST_DATA_DIR=/var/lib/a2a-host A2A_HOST_HOSTNAME=0.0.0.0 A2A_HOST_PORT=3000
VOLUME /var/lib/a2a-host
EXPOSE 3000
HEALTHCHECK CMD curl --fail --silent --output /dev/null "http://127.0.0.1:$A2A_HOST_PORT/ready" || exit 1
ENTRYPOINT ["a2a-host"]
CMD ["serve"]
