// Package example holds a small merge operator in WebAssembly, built from add.wat.
package example

import _ "embed"

//go:generate wat2wasm add.wat -o add.wasm

// Name is a name under which to store the operator.
const Name = "example.int64-add"

//go:embed add.wasm
var module string

// Module returns a module that sums values made by db.EncodeInt64, wrapping on overflow.
func Module() []byte { return []byte(module) }
