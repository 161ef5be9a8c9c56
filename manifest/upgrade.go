package manifest

import (
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
)

// ErrOldFormat is the refusal to change a database that is still in an earlier format.
// Raising the format shuts out every older program, so it never happens by the way.
var ErrOldFormat = fmt.Errorf("%w: the database is in an earlier format", kv.ErrInvalid)

// Current reports whether s has the format that this release writes.
func (s *State) Current() bool { return s.Format == frame.Format }

// Upgrade raises s to the current format. It ends the roles of the compactors, which
// can no longer read it. The caller ends the writer's stream.
func (s *State) Upgrade() {
	if s.Current() {
		return
	}
	s.Format = frame.Format
	s.editTables(func(t *TableMeta) { t.Date(s.Time) }) // which starts the time for their erasure
	for _, role := range slices.Clone(s.Compactors) {
		s.RemoveCompactor(role.Epoch)
	}
}

// KeepFormat lets the handle commit to a manifest in an earlier format, and leave it so.
// It is for a clone's holds on an ancestor, which every format stores in the same way.
// The handle must not be shared yet.
func (o *Object) KeepFormat() *Object {
	o.keepFormat = true
	return o
}

// CheckFormat returns [ErrOldFormat] if the handle may not commit s.
func (o *Object) CheckFormat(s *State) error {
	if s.Current() || o.keepFormat {
		return nil
	}
	return fmt.Errorf("%w (version %d), which this release only reads; upgrade the programs that use it, then run \"slatekv upgrade %s\" or open it as the writer",
		ErrOldFormat, s.Format, o.store.Traits().URL)
}
