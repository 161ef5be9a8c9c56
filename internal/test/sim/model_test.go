package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/slatekv/slatekv/db"
)

// The key space has three parts. Keys that start with "k" take every kind of write.
// Accounts change only by transfers, so they sum to zero. Registers are outside the
// model, since they are judged without trusting any sequence number. So are the keys
// that start with "s", which are for the compaction filter.
var (
	accounts  = []string{"m0", "m1", "m2"}
	registers = []string{"r0", "r1"}
	modelled  = db.Range{End: []byte("n")}
)

func keyName(i int) string { return fmt.Sprintf("k%02d", i) }

func keyNames(n int) (names []string) {
	for i := range n {
		names = append(names, keyName(i))
	}
	return append(names, accounts...)
}

// A change is one operation of a batch. The value is the end of a range delete.
type change struct {
	op         db.Op
	key, value string
	expires    int64 // in Unix seconds; zero for never
}

func (c change) String() string {
	return fmt.Sprintf("%v %s %s@%d", c.op, c.key, brief(c.value), c.expires%100000)
}

// brief leaves out a value's padding.
func brief(value string) string { return strings.ReplaceAll(value, ".", "") }

func (c change) deadline() (t time.Time) {
	if c.expires != 0 {
		t = time.Unix(c.expires, 0)
	}
	return t
}

func (c change) keys() db.Range {
	if c.value == "" {
		return db.Range{Start: []byte(c.key)}
	}
	return db.Range{Start: []byte(c.key), End: []byte(c.value)}
}

func changeOf(c db.Change) change {
	if c.Op == db.OpDeleteRange {
		c.Key, c.Value = c.Range.Start, c.Range.End
	}
	return change{c.Op, string(c.Key), string(c.Value), max(c.Expires.Unix(), 0)}
}

func batchOf(changes []change) *db.Batch {
	var b db.Batch
	for _, c := range changes {
		switch c.op {
		case db.OpPut:
			b.PutExpiring([]byte(c.key), []byte(c.value), db.At(c.deadline()))
		case db.OpMerge:
			b.MergeExpiring([]byte(c.key), []byte(c.value), db.At(c.deadline()))
		case db.OpDelete:
			b.Delete([]byte(c.key))
		case db.OpDeleteRange:
			b.DeleteRange(c.keys())
		}
	}
	return &b
}

// A state is the database after some batches: for each key, its last put and the
// merges since. It is never changed.
type state map[string][]change

func (s state) after(changes []change) state {
	next := state{}
	maps.Copy(next, s)
	for _, c := range changes {
		switch c.op {
		case db.OpPut:
			next[c.key] = []change{c}
		case db.OpMerge:
			next[c.key] = append(slices.Clip(next[c.key]), c)
		case db.OpDelete:
			delete(next, c.key)
		case db.OpDeleteRange:
			maps.DeleteFunc(next, func(key string, _ []change) bool { return c.key <= key && key < c.value })
		}
	}
	return next
}

// A cell is what a read found for one key.
type cell struct {
	key, value string
	found      bool
}

func (c cell) String() string {
	if !c.found {
		return c.key + " absent"
	}
	return c.key + "=" + brief(c.value)
}

// get returns key's row at a Unix second: its parts that have not expired, joined.
func (s state) get(key string, now int64) cell {
	row := cell{key: key}
	for _, part := range s[key] {
		if part.expires == 0 || part.expires > now {
			row.value, row.found = row.value+part.value, true
		}
	}
	return row
}

// shows reports whether s reads as cells at some one second from first to last.
func (s state) shows(cells []cell, first, last int64) bool {
	for now := first; now <= last; {
		wrong := slices.IndexFunc(cells, func(c cell) bool { return s.get(c.key, now) != c })
		if wrong < 0 {
			return true
		}
		next := last + 1 // only an expiry in that row can put it right
		for _, part := range s[cells[wrong].key] {
			if part.expires > now {
				next = min(next, part.expires)
			}
		}
		now = next
	}
	return false
}

func balance(c cell) int {
	n, _ := strconv.Atoi(c.value) // an account starts out absent, and empty
	return n
}

func (s state) money() (sum int) {
	for _, account := range accounts {
		sum += balance(s.get(account, 0))
	}
	return sum
}
