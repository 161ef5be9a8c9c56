package sim

import (
	"context"
	"time"

	"github.com/slatekv/slatekv/manifest"
)

// eraseWithin is the shortest period that a writer may ask for.
const eraseWithin = 10 * time.Minute

// awaitErasure lets the period of erasure pass beside an idle writer. The tables must then be
// unable to hold or hide anything that was dead before. checkNoGarbage sees to all other objects.
func (p *process) awaitErasure() {
	var before *manifest.State
	p.call(patient, "read the manifest", func(ctx context.Context) (err error) {
		before, err = p.readManifest(ctx)
		return err
	})
	time.Sleep(eraseWithin)
	p.call(patient, "check the erasure", func(ctx context.Context) error {
		state, err := p.readManifest(ctx)
		if err != nil || before == nil {
			return err
		}
		for i, run := range state.Runs {
			for _, t := range run.Tables {
				hides := false
				for _, older := range state.Runs[i+1:] {
					hides = hides || len(older.Within(t.Range())) > 0
				}
				if hides || t.HasDeletes() || t.Clipped() && t.ID.Owner == state.ID || t.MinExpiry.Passed(before.Time) {
					p.failf("%s has outlasted the erasure: %+v", t.ID.Name(), t)
				}
			}
		}
		for id, usage := range state.ValueUsage() {
			// The earlier figure is a guess where a table was clipped. The later one is exact.
			if before.ValueUsage()[id].Dead > 0 && usage.Dead > 0 {
				p.failf("%s still has %d dead bytes", id.Name(), usage.Dead)
			}
		}
		return nil
	})
}
