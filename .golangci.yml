version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, revive, unconvert, usestdlibvars, wastedassign]
  settings:
    # Imports point down the table in docs/architecture.md. Each rule allows one layer its own
    # packages and those below it, and denies the rest of the module.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["${base-path}/internal/base/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base]
          deny: &up [{pkg: github.com/slatekv/slatekv/, desc: it points up the layers}]
        format:
          list-mode: lax
          files: ["${base-path}/internal/format/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format]
          deny: *up
        objstore:
          list-mode: lax
          files: ["${base-path}/objstore/**", "${base-path}/sst/**", "${base-path}/internal/caching/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching]
          deny: *up
        cache:
          list-mode: lax
          files: ["${base-path}/cache/**", "${base-path}/manifest/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest]
          deny: *up
        store:
          list-mode: lax
          files: ["${base-path}/internal/store/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store]
          deny: *up
        read:
          list-mode: lax
          files: ["${base-path}/internal/read/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read]
          deny: *up
        replica:
          list-mode: lax
          files: ["${base-path}/internal/replica/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read, github.com/slatekv/slatekv/internal/replica]
          deny: *up
        write:
          list-mode: lax
          files: ["${base-path}/internal/write/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read, github.com/slatekv/slatekv/internal/replica, github.com/slatekv/slatekv/internal/write]
          deny: *up
        upkeep:
          list-mode: lax
          files: ["${base-path}/internal/upkeep/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read, github.com/slatekv/slatekv/internal/replica, github.com/slatekv/slatekv/internal/write, github.com/slatekv/slatekv/internal/upkeep]
          deny: *up
        node:
          list-mode: lax
          files: ["${base-path}/internal/node/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read, github.com/slatekv/slatekv/internal/replica, github.com/slatekv/slatekv/internal/write, github.com/slatekv/slatekv/internal/node]
          deny: *up
        engine:
          list-mode: lax
          files: ["${base-path}/internal/engine/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read, github.com/slatekv/slatekv/internal/replica, github.com/slatekv/slatekv/internal/write, github.com/slatekv/slatekv/internal/upkeep, github.com/slatekv/slatekv/internal/engine]
          deny: *up
        admin:
          list-mode: lax
          files: ["${base-path}/internal/admin/**", "!$test"]
          allow: [github.com/slatekv/slatekv/internal/base, github.com/slatekv/slatekv/internal/format, github.com/slatekv/slatekv/objstore, github.com/slatekv/slatekv/sst, github.com/slatekv/slatekv/internal/caching, github.com/slatekv/slatekv/cache, github.com/slatekv/slatekv/manifest, github.com/slatekv/slatekv/internal/store, github.com/slatekv/slatekv/internal/read, github.com/slatekv/slatekv/internal/replica, github.com/slatekv/slatekv/internal/write, github.com/slatekv/slatekv/internal/upkeep, github.com/slatekv/slatekv/internal/engine, github.com/slatekv/slatekv/internal/admin]
          deny: *up
        library:
          list-mode: lax
          files: ["${base-path}/db/**", "${base-path}/cluster/**", "${base-path}/compactor/**", "${base-path}/gc/**", "${base-path}/wasm/**", "${base-path}/metrics/**", "${base-path}/tuple/**", "!$test"]
          deny: [{pkg: github.com/slatekv/slatekv/internal/tool, desc: it points up the layers}, {pkg: github.com/slatekv/slatekv/internal/bench, desc: it points up the layers}, {pkg: github.com/slatekv/slatekv/internal/test, desc: it points up the layers}]
    errcheck:
      exclude-functions: ["(*github.com/slatekv/slatekv/db.Txn).Rollback"] # deferred, like Close
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, source: 'internal/test/harness"$', linters: [revive, staticcheck]} # its dot import
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
