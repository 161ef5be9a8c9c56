package manifest

import (
	"iter"
	"maps"
	"slices"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/sst"
)

// ValuesPerTable is how many times the size of a table its separated values may take.
const ValuesPerTable = 16

// A ValueObject holds large values, to which tables refer. It is listed for as long as
// some listed table uses it.
type ValueObject struct {
	ID    layout.TableID
	Tag   sst.Tag
	Size  int64
	KeyID crypt.KeyID
	Added layout.Version // no earlier version listed it
	Since kv.Time        // none of its values died earlier
}

// Meta describes the object as a table without rows. That is how it is opened, copied
// and collected.
func (v *ValueObject) Meta() *TableMeta {
	return &TableMeta{ID: v.ID, Info: sst.Info{Tag: v.Tag, Size: v.Size, KeyID: v.KeyID}, Added: v.Added}
}

// A ValueUse is the part of a value object to which one table refers.
type ValueUse struct {
	ValueObject
	Bytes   int64 // as stored
	unknown record.Unknown
}

// Referenced returns the stored bytes of the values that lie outside the table.
func (t *TableMeta) Referenced() (n int64) {
	for i := range t.Values {
		n += t.Values[i].Bytes
	}
	return n
}

// Objects yields the table, and then each value object that it uses.
func (t *TableMeta) Objects() iter.Seq[*TableMeta] {
	return func(yield func(*TableMeta) bool) {
		more := yield(t)
		for i := 0; more && i < len(t.Values); i++ {
			more = yield(t.Values[i].Meta())
		}
	}
}

// Objects yields every table and value object that the runs use, some more than once.
func (s *State) Objects() iter.Seq[*TableMeta] {
	return func(yield func(*TableMeta) bool) {
		for t := range s.Tables() {
			for object := range t.Objects() {
				if !yield(object) {
					return
				}
			}
		}
	}
}

// EditValues applies edit to each value object of t. Other copies of t stay as they are.
func (t *TableMeta) EditValues(edit func(*ValueObject)) {
	t.Values = slices.Clone(t.Values)
	for i := range t.Values {
		edit(&t.Values[i].ValueObject)
	}
}

// A ValueUsage says how much of a value object no table refers to any more.
type ValueUsage struct {
	Size, Dead int64
}

// ValueUsage returns the usage of each listed value object that the database owns. It is
// exact, but for tables that are clipped.
func (s *State) ValueUsage() map[layout.TableID]ValueUsage {
	usage := map[layout.TableID]ValueUsage{}
	for i := range s.Runs {
		addUsage(usage, s.Runs[i].Tables)
	}
	maps.DeleteFunc(usage, func(id layout.TableID, _ ValueUsage) bool { return id.Owner != s.ID })
	return usage
}

// UsageBy is like [State.ValueUsage], but counts as dead all that these tables do not use.
func UsageBy(tables []TableMeta) map[layout.TableID]ValueUsage {
	usage := map[layout.TableID]ValueUsage{}
	addUsage(usage, tables)
	return usage
}

func addUsage(usage map[layout.TableID]ValueUsage, tables []TableMeta) {
	for i := range tables {
		for _, use := range tables[i].Values {
			u, seen := usage[use.ID]
			if !seen {
				u = ValueUsage{Size: use.Size, Dead: use.Size - sst.ValuesHeaderSize(use.KeyID)}
			}
			u.Dead = max(u.Dead-int64(float64(use.Bytes)*tables[i].Share(kv.Range{})), 0)
			usage[use.ID] = u
		}
	}
}

// DeadValues returns about the most of the value objects' bytes that can be dead, as a share.
// Unlike ValueUsage, it costs nothing for the runs that have not changed.
func (s *State) DeadValues() float64 {
	var sum ValueUsage
	for i := range s.Runs {
		u := usageOfRun(&s.Runs[i])
		sum = ValueUsage{Size: sum.Size + u.Size, Dead: sum.Dead + u.Dead}
	}
	return float64(sum.Dead) / float64(max(sum.Size, 1))
}

// usageOfRun counts as dead all that the run itself does not use of its value objects.
var usageOfRun = Memoize(func(tables []TableMeta) (sum ValueUsage) {
	for _, u := range UsageBy(tables) {
		sum = ValueUsage{Size: sum.Size + u.Size, Dead: sum.Dead + u.Dead}
	}
	return sum
})

// A Repack says which value objects a compaction empties, by moving their live values to
// new ones. The numbers are stored.
type Repack uint8

// The choices, from the one that moves least.
const (
	RepackNone       Repack = iota
	RepackMostlyDead        // those that are at least half dead
	RepackSparse            // those that are at least an eighth dead
	RepackErase             // those that have any dead byte
)

// Empties reports whether r calls for emptying an object.
func (r Repack) Empties(u ValueUsage) bool {
	switch r {
	case RepackNone:
		return false
	case RepackMostlyDead:
		return u.Dead > 0 && 2*u.Dead >= u.Size
	case RepackSparse:
		return u.Dead > 0 && 8*u.Dead >= u.Size
	default:
		return u.Dead > 0
	}
}
