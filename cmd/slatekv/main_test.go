package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestMain puts this binary on PATH as slatekv.
func TestMain(m *testing.M) {
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	testscript.Main(m, map[string]func(){"slatekv": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "rows": rows, "objects": objects, "flip": flip},
	})
}

func number(ts *testscript.TestScript, arg string) int {
	n, err := strconv.Atoi(arg)
	ts.Check(err)
	return n
}

// exits CODE COMMAND... runs a command that must fail with that exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != number(ts, args[0]) {
		ts.Fatalf("got %v, want exit status %s", err, args[0])
	}
}

// rows FROM TO FILE writes those numbered rows as export would.
func rows(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[2]), numberedRows(number(ts, args[0]), number(ts, args[1]), 1), 0o600))
}

// objects DIR KIND N requires that many objects of a kind, such as "tables". It sets
// $OBJECT to the name of the first.
func objects(ts *testscript.TestScript, _ bool, args []string) {
	names := stored(ts.MkAbs(args[0]), args[1])
	if len(names) != number(ts, args[2]) {
		ts.Fatalf("%s has these %s: %q", args[0], args[1], names)
	} else if len(names) > 0 {
		ts.Setenv("OBJECT", filepath.ToSlash(names[0]))
	}
}

// flip FILE changes the byte in the middle of a file.
func flip(ts *testscript.TestScript, _ bool, args []string) {
	data := []byte(ts.ReadFile(args[0]))
	data[len(data)/2] ^= 1
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}
