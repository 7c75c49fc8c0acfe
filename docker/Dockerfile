# From the top of the repository: docker build -f docker/Dockerfile -t polaris-agent .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked && docker/assemble target/release/polaris-agent /tree \
    && mkdir -p /state/polaris-agent

FROM scratch
COPY --from=build /tree /
COPY --from=build --chown=65532:65532 /state /var/lib
USER 65532:65532
ENV POLARIS_AGENT_DATA_DIR=/var/lib/polaris-agent
VOLUME /var/lib/polaris-agent
HEALTHCHECK --interval=10s CMD ["/usr/bin/polaris-agent", "wait", "--timeout", "0"]
ENTRYPOINT ["/usr/bin/polaris-agent"]
CMD ["run"]
