# From the root of the repository:
#   docker build -f deploy/Dockerfile -t slatekv .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -tags grpcnotrace -ldflags="-s -w" -o /out/slatekv ./cmd/slatekv

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/slatekv /slatekv
USER 65532:65532
ENTRYPOINT ["/slatekv"]
CMD ["--help"]
