# One static binary and nothing else. hack/image builds the same image without Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN install -D "$(hack/build)" /rootfs/usr/local/bin/csi-projector

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/local/bin:/usr/bin:/bin
ENTRYPOINT ["/usr/local/bin/csi-projector"]
