package gc_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
)

func TestRunRefusesADryRunRatherThanDelete(t *testing.T) {
	err := gc.Run(t.Context(), "mem://", &gc.Options{DryRun: true})
	if !errors.Is(err, db.ErrInvalid) || !strings.Contains(err.Error(), "dry run") {
		t.Fatal(err)
	}
}
