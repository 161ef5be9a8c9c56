package memtable

import (
	"iter"
	"sort"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// milestoneEvery is how many versions of a key lie between two of its milestones.
const milestoneEvery = 64

// milestones lists some of the versions of each key that has many, so that a read of the
// past need not walk through all the later ones.
type milestones struct {
	byNode sync.Map // from *node to []ref, oldest first
}

// count notes that n has gained a version.
func (m *milestones) count(n *node) {
	n.versions++
	if n.versions%milestoneEvery == 0 {
		m.byNode.Store(n, append(m.of(n), ref(n.newest.Load())))
	}
}

func (m *milestones) of(n *node) []ref {
	found, _ := m.byNode.Load(n)
	refs, _ := found.([]ref)
	return refs
}

// versionAt returns the last version of n as of seq, or zero.
func (t *Memtable) versionAt(n *node, seq kv.Seq) ref {
	r := ref(n.newest.Load())
	for steps := 1; r != 0 && t.seqOf(r) > seq; steps++ {
		if steps == milestoneEvery {
			marks := t.milestones.of(n)
			if i := sort.Search(len(marks), func(i int) bool { return t.seqOf(marks[i]) > seq }); i < len(marks) {
				r = min(r, marks[i])
			}
		}
		r = t.arena.version(r).older
	}
	return r
}

func (t *Memtable) seqOf(r ref) kv.Seq { return t.arena.stamp(t.arena.version(r).stamp).seq }

// A put is a write that may have given a key a row: a value or an operand.
type put struct{ node, stamp ref }

// A putLog lists a table's puts in order. One goroutine adds, and any may read.
type putLog struct {
	added  []put
	array  atomic.Pointer[[]put] // that of added, at its full capacity
	length atomic.Int32          // how much of it readers may use
}

func (l *putLog) add(p put) {
	if len(l.added) == cap(l.added) {
		array := make([]put, max(2*len(l.added), 4))
		l.added = array[:copy(array, l.added)]
		l.array.Store(&array)
	}
	l.added = append(l.added, p)
}

func (l *putLog) publish() { l.length.Store(int32(len(l.added))) }

func (l *putLog) size() int64 { return int64(len(l.added)) * int64(unsafe.Sizeof(put{})) }

// Puts returns the values and operands that were written after one batch and up to
// another: their number, and the key and sequence number of each.
func (t *Memtable) Puts(after, upTo kv.Seq) (int, iter.Seq2[[]byte, kv.Seq]) {
	var puts []put
	if n := t.puts.length.Load(); n > 0 {
		puts = (*t.puts.array.Load())[:n]
	}
	countAt := func(seq kv.Seq) int {
		return sort.Search(len(puts), func(i int) bool { return t.arena.stamp(puts[i].stamp).seq > seq })
	}
	puts = puts[:countAt(upTo)]
	puts = puts[countAt(after):]
	return len(puts), func(yield func([]byte, kv.Seq) bool) {
		for _, p := range puts {
			if !yield(t.arena.key(p.node), t.arena.stamp(p.stamp).seq) {
				return
			}
		}
	}
}
