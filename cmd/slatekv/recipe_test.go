package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestRecipeForAWrongDelete runs the commands of the recipe as the docs give them.
func TestRecipeForAWrongDelete(t *testing.T) {
	page, err := os.ReadFile("../../docs/history.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "## Somebody deleted the wrong thing")
	_, block, _ := strings.Cut(section, "```sh\n")
	block, _, _ = strings.Cut(block, "```")
	script := `exec slatekv put ./data user/1 Ann
exec slatekv put ./data user/2 Bob
exec slatekv delete-range ./data user/ user0
exec slatekv put ./data order/1 later
`
	outputs := []string{`'^3\t\S+\tdelete-range\tuser/\tuser0$'`, `-count=2 '^-\tuser/'`, `'^restored '`}
	for line := range strings.Lines(block) {
		command, _, _ := strings.Cut(strings.TrimSpace(line), "#")
		if command != "" && len(outputs) > 0 {
			script, outputs = script+"stdin yes\nexec "+command+"\nstdout "+outputs[0]+"\n", outputs[1:]
		}
	}
	if len(outputs) > 0 {
		t.Fatalf("the recipe lacks %d commands", len(outputs))
	}
	script += "exec slatekv scan ./data\ncmp stdout all\n-- yes --\ny\n-- all --\norder/1\tlater\nuser/1\tAnn\nuser/2\tBob\n"
	file := filepath.Join(t.TempDir(), "recipe.txtar")
	if err := os.WriteFile(file, []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{Files: []string{file}})
}
