package main

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/pflag"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"slatebench": main}) }

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"await": await},
	})
}

func TestFlagOutranksPresetWhichOutranksSettings(t *testing.T) {
	t.Setenv("SLATEKV_CONFIG", "")
	t.Setenv("SLATEKV_CACHE_RAM", "1GiB")
	for _, c := range []struct {
		args         []string
		records, ram int64
	}{
		{nil, 1_000_000, 1 << 30},
		{[]string{"--preset", "slatedb"}, 300_000_000, 12 << 30},
		{[]string{"--ram", "2GiB", "--preset", "slatedb"}, 300_000_000, 2 << 30},
	} {
		set := pflag.NewFlagSet("run", pflag.ContinueOnError)
		flags := addRunFlags(set)
		if err := set.Parse(c.args); err != nil {
			t.Fatal(err)
		}
		got, err := flags.resolve()
		if err != nil || got.Shape.Records != c.records || got.Options.CacheRAM != c.ram {
			t.Errorf("%q: %d rows, %d bytes of cache, %v", c.args, got.Shape.Records, got.Options.CacheRAM, err)
		}
	}
}

// await waits until a file matches a pattern.
func await(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if found, _ := filepath.Glob(ts.MkAbs(args[0])); len(found) > 0 {
			return
		}
	}
	ts.Fatalf("%s never appeared", args[0])
}
