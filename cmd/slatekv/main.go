// Command slatekv loads, inspects, repairs and watches a database, and is its
// standalone compactor. See docs/cli.md, or run "slatekv help".
package main

import (
	"os"

	"github.com/slatekv/slatekv/internal/tool"
	_ "github.com/slatekv/slatekv/objstore/all"
	_ "github.com/slatekv/slatekv/wasm"
)

func main() { os.Exit(tool.Main()) }
