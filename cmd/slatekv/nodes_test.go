package main

import (
	"context"
	"log/slog"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
)

func TestCommandsWorkThroughARunningNode(t *testing.T) {
	url := t.TempDir()
	d, err := cluster.Open(t.Context(), url, "127.0.0.1:0", &cluster.Options{Options: db.Options{Logger: slog.New(slog.DiscardHandler)}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		defer d.Close(context.Background())
		if stats := d.Stats(); stats.Role != db.RoleWriter || stats.Failures > 0 {
			t.Errorf("the node was disturbed: it is now %s, after %q", stats.Role, stats.LastFailure)
		}
	})
	testscript.Run(t, testscript.Params{Files: []string{"testdata/nodes.txtar"}, Setup: func(env *testscript.Env) error {
		env.Setenv("URL", url)
		return nil
	}})
}
