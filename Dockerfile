# A static binary and the public CA certificates (for Consul over TLS), with no shell.
ARG RUST_IMAGE=docker.io/library/rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
# Naming the target keeps crt-static away from procedural macros, which cannot be linked that way.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    target="$(rustc --print host-tuple)" \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --release --bin snigate --target "$target" \
 && install -D "target/$target/release/snigate" /out/snigate \
 && install -d /out/run/snigate

# The binary alone: docker build --target binary --output DIR .
FROM scratch AS binary
COPY --from=build /out/snigate /snigate

FROM scratch
LABEL org.opencontainers.image.title="snigate" \
      org.opencontainers.image.description="A TLS passthrough proxy that puts a whole Kafka cluster behind one port" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build --chown=65532:65532 /out/run/ /run/
COPY --from=build /out/snigate /usr/local/bin/snigate
COPY LICENSE /usr/share/licenses/snigate/LICENSE
ENV PATH=/usr/local/bin \
    SNIGATE_CONTROL=/run/snigate/control.sock
USER 65532:65532
EXPOSE 9443 9901
ENTRYPOINT ["/usr/local/bin/snigate"]
CMD ["--help"]
