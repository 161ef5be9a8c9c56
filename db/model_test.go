package db_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
)

var modelSeeds = flag.Int("seeds", 30, "how many random histories the model test tries")

// A part is a value or an operand in the model.
type part struct {
	text    string
	expires time.Time
}

// A model is a plain map that says what every read should return. A row is the
// concatenation of its parts that have not expired.
type model map[string][]part

func (m model) get(key string, now time.Time) (value string, found bool) {
	for _, p := range m[key] {
		if p.expires.IsZero() || p.expires.After(now) {
			value, found = value+p.text, true
		}
	}
	return value, found
}

func (m model) rows(keys db.Range, reverse bool, now time.Time) (rows []string) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if value, found := m.get(key, now); found && keys.Contains([]byte(key)) {
			rows = append(rows, key+"="+value)
		}
	}
	if reverse {
		slices.Reverse(rows)
	}
	return rows
}

// writable is the writes that a batch and a transaction share.
type writable struct {
	put, merge  func(key, value []byte, e db.Expiry)
	delete      func(key []byte)
	deleteRange func(db.Range)
}

type frozen struct {
	*db.Snapshot
	model model
	at    time.Time
}

// A history applies the same random operations to a database and to the model.
type history struct {
	*testing.T
	*rand.Rand
	url       string
	options   db.Options
	keys      int
	db        *db.DB
	noWAL     bool
	leader    *db.DB // if db is a node that follows
	reader    *db.Reader
	model     model
	snapshots []frozen
	memories  []memory
	writes    int
}

func TestRandomOperationsAgreeWithAMap(t *testing.T) {
	defer offheap.Poison()()
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHistory(t, seed)
				defer h.close()
				for range 600 {
					h.step()
				}
				h.compare(h.db, h.model, time.Now(), db.Range{})
			})
		})
	}
}

// remote hides that a store is local, so that every cache tier is used.
type remote struct{ objstore.Store }

func (r remote) Traits() objstore.Traits { return objstore.Traits{URL: r.Store.Traits().URL} }

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{T: t, Rand: rand.New(rand.NewPCG(seed, 1)), model: model{}}
	store := objstore.NewMemory()
	if h.IntN(2) == 0 {
		store = remote{store}
	}
	h.url, h.keys = store.Traits().URL, 10<<h.IntN(6)
	h.options = db.Options{Stores: objstore.Use(store), MergeOperator: db.Append(), CacheRAM: 1 << (14 + h.IntN(10))}
	if h.IntN(3) == 0 {
		h.options.Keyring = &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": bytes.Repeat([]byte{7}, 32)}}
	}
	if h.IntN(3) == 0 {
		h.options.PrefixExtractor = db.FixedPrefix(3)
	}
	h.options.NoPin = h.IntN(4) == 0
	h.options.Retention = []time.Duration{0, 40 * time.Second, time.Hour}[seed%3]
	if seed%2 == 0 {
		harness.UsePages(t, h.url, 64)
	}
	h.open()
	var err error
	h.reader, err = db.OpenReader(t.Context(), h.url, &h.options)
	h.check(err)
	return h
}

func (h *history) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *history) open() {
	h.closeNodes()
	o := h.options
	o.MemtableSize, o.BlockSize = 1<<(10+h.IntN(7)), 1<<(5+h.IntN(8))
	o.NoWAL, o.NoCompression, o.NoUpkeep = h.IntN(6) == 0, h.IntN(2) == 0, h.IntN(3) == 0
	o.ResetSettings, h.noWAL = true, o.NoWAL
	var err error
	h.db, err = db.Open(h.Context(), h.url, &o)
	h.check(err)
	if !o.NoWAL && h.IntN(5) == 0 {
		h.check(h.db.Release(h.Context()))
		h.join(o)
	}
}

// join opens a node, and mostly a second one to work through it. The model knows the time of
// a call only if that takes none, so nothing is delayed.
func (h *history) join(o db.Options) {
	network := harness.NewNetwork()
	o.MaxPutsPerSecond = 1e12
	for _, host := range []string{"a", "b"}[:min(1+h.IntN(3), 2)] {
		network.Set(host, "", harness.Way{Delay: -harness.NetworkDelay})
		d, err := cluster.Open(h.Context(), h.url, "", &cluster.Options{Options: o, Listener: network.Listen(host), Dial: network.Dialer(host)})
		h.check(err)
		if h.db = d; host == "a" {
			h.leader = d
		}
	}
}

// closeNodes closes any, so that none takes the database back from the next writer.
func (h *history) closeNodes() {
	if h.leader != nil {
		h.check(errors.Join(h.db.Close(h.Context()), h.leader.Close(h.Context())))
		h.leader = nil
	}
}

func (h *history) close() {
	h.closeNodes()
	if err := errors.Join(h.db.Close(h.Context()), h.reader.Close(h.Context())); err != nil {
		h.Error(err)
	}
}

func (h *history) key() []byte { return fmt.Appendf(nil, "k%03d", h.IntN(h.keys)) }

func (h *history) keyRange() (r db.Range) {
	first := h.IntN(h.keys)
	r = db.Range{Start: fmt.Appendf(nil, "k%03d", first), End: fmt.Appendf(nil, "k%03d", first+h.IntN(1+h.keys>>h.IntN(5)))}
	switch h.IntN(12) {
	case 0:
		r.Start = nil
	case 1:
		r.End = nil
	case 2:
		r = db.Prefix(r.Start[:3])
	}
	return r
}

func (h *history) part() (p part, e db.Expiry) {
	h.writes++
	p.text = fmt.Sprint(h.writes, strings.Repeat(".", h.IntN(1<<h.IntN(8))))
	if h.IntN(20) == 0 {
		p.text = ""
	}
	if h.IntN(5) == 0 {
		p.expires = time.Now().Truncate(time.Second).Add(time.Duration(1+h.IntN(100)) * time.Second)
		e = db.At(p.expires)
	}
	return p, e
}

// write makes one random write, to w and to m.
func (h *history) write(w writable, m model) {
	key := h.key()
	switch p, e := h.part(); {
	case h.IntN(60) == 0:
		keys := h.keyRange()
		w.deleteRange(keys)
		maps.DeleteFunc(m, func(key string, _ []part) bool { return keys.Contains([]byte(key)) })
	case h.IntN(6) == 0:
		w.delete(key)
		delete(m, string(key))
	case h.IntN(2) == 0:
		for range 1 + 30*(h.IntN(30)/29) {
			w.merge(key, []byte(p.text), e)
			m[string(key)] = append(slices.Clip(m[string(key)]), p)
		}
	default:
		w.put(key, []byte(p.text), e)
		m[string(key)] = []part{p}
	}
}

func (h *history) step() {
	ctx := h.Context()
	switch n := h.IntN(100); {
	case n < 35:
		h.writeBatch()
	case n < 40:
		h.writeIf()
	case n < 45:
		h.writeOne()
	case n < 52:
		h.transact()
	case n < 54:
		h.ingest()
	case n < 56:
		h.follow()
	case n < 60:
		h.memorize()
	case n < 64:
		h.revisit()
	case n < 75:
		h.compare(h.db, h.model, time.Now(), h.keyRange())
	case n < 79:
		h.check(h.db.Sync(ctx))
		h.check(h.reader.Sync(ctx))
		h.compare(h.reader, h.model, time.Now(), h.keyRange())
	case n < 87:
		h.useSnapshots()
	case n < 91:
		time.Sleep(time.Duration(h.IntN(20_000)) * time.Millisecond)
	default:
		h.upkeep()
	}
}

func (h *history) upkeep() {
	ctx := h.Context()
	switch h.IntN(10) {
	case 0:
		options := []db.CompactOptions{{}, {Full: true}, {Keys: new(h.keyRange())}}
		h.check(h.db.Compact(ctx, &options[h.IntN(len(options))]))
	case 1:
		_, err := compactor.RunOnce(ctx, h.url, &compactor.Options{Stores: h.options.Stores, Keyring: h.options.Keyring, Full: h.IntN(3) == 0})
		h.check(err)
	case 2, 3:
		_, err := gc.RunOnce(ctx, h.url, &gc.Options{Stores: h.options.Stores})
		h.check(err)
	case 4:
		h.check([]func() error{
			func() error { return h.db.Close(ctx) },
			func() error { return h.db.Release(ctx) },
		}[h.IntN(2)]())
		h.snapshots = nil
		h.open()
	case 5:
		old := h.db
		h.check(old.Sync(ctx))
		h.snapshots = nil
		h.open()
		h.check(old.Close(ctx))
	default:
		h.check(h.db.Flush(ctx))
	}
}

func (h *history) transact() {
	began, pending := time.Now(), maps.Clone(h.model)
	tx, err := h.db.Begin(h.Context(), nil)
	h.check(err)
	for range 1 + h.IntN(10) {
		h.write(writable{
			func(key, value []byte, e db.Expiry) { h.check(tx.PutExpiring(key, value, e)) },
			func(key, value []byte, e db.Expiry) { h.check(tx.MergeExpiring(key, value, e)) },
			func(key []byte) { h.check(tx.Delete(key)) },
			func(keys db.Range) { h.check(tx.DeleteRange(keys)) },
		}, pending)
		if h.IntN(3) == 0 {
			h.compare(tx, pending, began, h.keyRange())
		}
	}
	if h.IntN(4) == 0 {
		h.check(tx.Rollback(h.Context()))
		return
	}
	_, err = tx.Commit(h.Context())
	h.check(err)
	h.model = pending
}

func (h *history) ingest() {
	var rows iter.Seq2[db.Row, error] = func(yield func(db.Row, error) bool) {
		for i, left := h.IntN(h.keys), h.IntN(50); i < h.keys && left > 0; i, left = i+1+h.IntN(3), left-1 {
			key := fmt.Sprintf("k%03d", i)
			p, _ := h.part()
			h.model[key] = []part{p}
			if !yield(db.Row{Key: []byte(key), Value: []byte(p.text), Expires: p.expires}, nil) {
				return
			}
		}
	}
	_, err := h.db.Ingest(h.Context(), rows)
	h.check(err)
}

func (h *history) useSnapshots() {
	for _, s := range h.snapshots {
		h.compare(s, s.model, s.at, h.keyRange())
	}
	if len(h.snapshots) == 3 {
		h.snapshots[0].Close()
		h.snapshots = h.snapshots[1:]
	}
	s, err := h.db.Snapshot(nil)
	h.check(err)
	h.snapshots = append(h.snapshots, frozen{s, maps.Clone(h.model), time.Now()})
}

// compare checks every kind of read.
func (h *history) comparePart(r db.Readable, key []byte, want string) {
	h.Helper()
	v, err := r.OpenValue(h.Context(), key, nil)
	h.check(err)
	defer v.Close()
	got, err := io.ReadAll(io.NewSectionReader(v, int64(len(want)/2), v.Size()))
	if err != nil || string(got) != want[len(want)/2:] {
		h.Fatalf("the second half of %s is %q, %v; the whole is %q", key, got, err, want)
	}
}

func (h *history) compare(r db.Readable, m model, now time.Time, keys db.Range) {
	h.Helper()
	ctx, some := h.Context(), make([][]byte, 12)
	for i := range some {
		some[i] = h.key()
	}
	many, err := r.GetMany(ctx, some[:6], nil)
	h.check(err)
	for i, key := range some {
		want, found := m.get(string(key), now)
		got, err := r.Get(ctx, key)
		if string(got) != want || found != (err == nil) || !found && !errors.Is(err, db.ErrNotFound) {
			h.Fatalf("Get(%s) = %q, %v; want %q, found %v", key, got, err, want, found)
		}
		if has, err := r.Has(ctx, key); has != found || err != nil {
			h.Fatalf("Has(%s) = %v, %v; want %v", key, has, err, found)
		}
		if found {
			h.comparePart(r, key, want)
		}
		if i < len(many) && (string(many[i]) != want || found != (many[i] != nil)) {
			h.Fatalf("GetMany(%s) = %q; want %q, found %v", key, many[i], want, found)
		}
	}

	o := &db.ScanOptions{Reverse: h.IntN(2) == 0, Borrow: h.IntN(2) == 0}
	var got []string
	for row, err := range r.Scan(ctx, keys, o) {
		h.check(err)
		got = append(got, string(row.Key)+"="+string(row.Value))
	}
	if want := m.rows(keys, o.Reverse, now); !slices.Equal(got, want) {
		h.Fatalf("Scan(%q, %+v) =\n%q\nwant\n%q", keys, o, got, want)
	}

	for row, err := range r.Scan(ctx, keys, &db.ScanOptions{Reverse: o.Reverse, KeysOnly: true}) {
		h.check(err)
		if len(got) == 0 || !strings.HasPrefix(got[0], string(row.Key)+"=") || len(got[0]) != len(row.Key)+1+row.Size || row.Value != nil {
			h.Fatalf("a scan of keys gives %+v; want the first of %q", row, got)
		}
		got = got[1:]
	}
	if len(got) > 0 {
		h.Fatalf("a scan of keys leaves out %q", got)
	}

	h.comparePages(r, keys, *o, m.rows(keys, o.Reverse, now))
	h.compareCursor(r, keys, *o, m.rows(keys, o.Reverse, now))
}
