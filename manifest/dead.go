package manifest

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	// DefaultEraseWithin is how long dead bytes may stay, unless the settings say less.
	DefaultEraseWithin = 7 * 24 * time.Hour
	// ExpirySteps is the number of equal parts into which a table's expiring bytes are divided.
	ExpirySteps = 16
)

// ErasurePeriod returns how long dead bytes may stay.
func (s Settings) ErasurePeriod() time.Duration { return cmp.Or(s.EraseWithin, DefaultEraseWithin) }

// HotListLife returns the age at which GC deletes the list of hot rows, which may name keys that
// have been deleted since.
func (s Settings) HotListLife() time.Duration { return s.ErasurePeriod() / 2 }

// Decay says how many bytes are dead because of one table, and since when. Bytes are dead if
// they are deleted, overwritten or expired. The sizes are estimates and only guide compaction.
// Erasure rests on the times alone.
type Decay struct {
	// Since is no later than the flush of any write that the table holds. Zero is "unknown".
	Since kv.Time
	// Garbage is the size of the table's tombstones, and of the rows that it hides in older runs.
	Garbage int64
	// Expiries lists, in order, how many of the table's bytes have expired by some times.
	Expiries []Expiry
}

// An Expiry is one step in the expiring of a table.
type Expiry struct {
	Time  kv.Time
	Bytes int64 // all that has expired by then
}

// Dead returns about how many bytes would be freed at now by compacting t into the oldest run.
func (t *TableMeta) Dead(now kv.Time) int64 {
	dead, steps := t.Decay.Garbage, t.Decay.Expiries
	if n := sort.Search(len(steps), func(i int) bool { return steps[i].Time > now }); n > 0 {
		dead += steps[n-1].Bytes
	} else if len(steps) == 0 && t.MaxExpiry.Passed(now) { // a table of format 1
		dead += t.Size * t.Expiring / max(t.Rows, 1)
	}
	return int64(float64(dead) * t.Share(kv.Range{}))
}

// HasDeletes reports whether t holds a tombstone or a range delete.
func (t *TableMeta) HasDeletes() bool { return t.Tombstones+t.RangeDeletes > 0 }

// Clipped reports whether the stored table has rows that the run does not use.
func (t *TableMeta) Clipped() bool { return !t.Clip.Covers(t.Bounds) }

// Date gives t, and each of its value objects, the time since if it has none.
func (t *TableMeta) Date(since kv.Time) {
	t.Decay.Since = cmp.Or(t.Decay.Since, since)
	t.EditValues(func(v *ValueObject) { v.Since = cmp.Or(v.Since, since) })
}

// DeadBytes returns about how many bytes compaction could free at now, in the objects that
// the runs use, and how many would be left.
func (s *State) DeadBytes(now kv.Time) (dead, live int64) {
	var used int64
	unused := map[layout.TableID]int64{}
	for t := range s.Tables() {
		dead, used = dead+t.Dead(now), used+t.Bytes(kv.Range{})
		if t.Clipped() && t.ID.Owner == s.ID {
			unused[t.ID] = cmp.Or(unused[t.ID], t.Size) - int64(float64(t.Size)*t.Share(kv.Range{}))
		}
	}
	dead = min(dead, used)
	live = used - dead
	for _, bytes := range unused {
		dead += max(bytes, 0)
	}
	for _, usage := range s.ValueUsage() {
		dead += usage.Dead
	}
	return dead, live
}

// editTables applies edit to a copy of every listed table.
func (s *State) editTables(edit func(*TableMeta)) {
	for i := range s.Runs {
		tables := slices.Clone(s.Runs[i].Tables)
		for j := range tables {
			edit(&tables[j])
		}
		s.Runs[i].setTables(tables)
	}
}
