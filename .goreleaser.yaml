version: 2
project_name: slatekv

builds:
  - &command
    id: slatekv
    main: ./cmd/slatekv
    binary: slatekv
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true]
    tags: [grpcnotrace] # leaves out gRPC's debugging pages, which keep the linker from dropping unused code
    ldflags: [-s -w]
  - <<: *command
    id: slatebench
    main: ./cmd/slatebench
    binary: slatebench

archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, CHANGELOG.md, docs/*.md, docs/*.png, proto/slatekv/v1/kv.proto]

checksum:
  name_template: checksums.txt

changelog:
  disable: true
