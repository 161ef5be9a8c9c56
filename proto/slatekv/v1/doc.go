// Package slatekvv1 has the messages of kv.proto, the service of `slatekv serve`, and a Go
// client for it. After changing that file, run go generate ./proto/...
package slatekvv1

//go:generate go run -C ../.. github.com/bufbuild/buf/cmd/buf@v1.75.0 generate
