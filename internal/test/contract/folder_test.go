package contract

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/format/frame"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
)

// A folderWorld has a real folder, and so real time.
type folderWorld struct {
	*World
	dir string
}

func onFolder(t *testing.T) folderWorld {
	dir := t.TempDir()
	store, err := objstore.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return folderWorld{NewWorld(t, store), dir}
}

// openThrough opens a writer that learns of a successor only from the WAL.
func (w folderWorld) openThrough(store objstore.Store) *db.DB {
	d, err := db.Open(w.Ctx, w.URL, &db.Options{Stores: objstore.Use(store), Logger: Quiet, PollInterval: time.Hour, NoUpkeep: true})
	w.OK(err)
	w.Cleanup(func() { _ = d.Close(context.Background()) })
	return d
}

func (w folderWorld) putRows(d *db.DB, keys ...string) {
	for _, key := range keys {
		w.OK(d.Put(context.Background(), []byte(key), []byte("value of "+key)))
	}
}

func (w folderWorld) wantRows(r db.Readable, want ...string) {
	w.Helper()
	var got []string
	for row, err := range r.Scan(w.Ctx, db.Range{}, nil) {
		w.OK(err)
		got = append(got, string(row.Key))
	}
	w.SameList(got, want...)
}

// copied returns the folder as a kill would leave it, after spoil has had its one slot.
func (w folderWorld) copied(spoil func([]byte) []byte) (dir, slot string) {
	dir = w.TempDir()
	w.OK(os.CopyFS(dir, os.DirFS(w.dir)))
	slots, err := filepath.Glob(filepath.Join(dir, "*", "wal", "*", "*"))
	w.Expect(err == nil && len(slots) == 1, "the slots are %v, %v", slots, err)
	data, err := os.ReadFile(slots[0])
	w.OK(err)
	w.OK(os.WriteFile(slots[0], spoil(data), 0o600))
	return dir, slots[0]
}

func TestWritersOnAFolderShareSyncsAndOneSlot(t *testing.T) {
	const writers, each = 16, 50
	w := onFolder(t)
	d := w.openThrough(w.Store)
	w.OK(Together(writers, func(i int) (err error) {
		for n := 0; n < each && err == nil; n++ {
			err = d.Put(context.Background(), fmt.Append(nil, i, n), nil)
		}
		return err
	}))
	w.copied(func(slot []byte) []byte {
		records := bytes.Count(slot, []byte("SKVR"))
		w.Expect(0 < records && records <= writers*each/2, "%d writes took %d syncs", writers*each, records)
		return slot
	})
}

func TestAReaderFollowsASlotAsItGrows(t *testing.T) {
	w := onFolder(t)
	d := w.openThrough(w.Store)
	r, err := db.OpenReader(w.Ctx, w.dir, &db.Options{PollInterval: time.Hour})
	w.OK(err)
	defer r.Close(w.Ctx)
	var keys []string
	for i := range 6 {
		keys = append(keys, fmt.Sprint(i))
		w.putRows(d, keys[i])
		w.OK(r.Sync(w.Ctx))
		w.wantRows(r, keys...)
		if i == 2 {
			w.OK(d.Flush(w.Ctx))
		}
	}
}

func TestAReplacedWriterOnAFolderCannotAcknowledge(t *testing.T) {
	for name, wrap := range map[string]func(objstore.Store) objstore.Store{
		"plain": func(s objstore.Store) objstore.Store { return s },
		"the successor's store hides its appends": func(s objstore.Store) objstore.Store { return struct{ objstore.Store }{s} },
	} {
		t.Run(name, func(t *testing.T) {
			w := onFolder(t)
			old := w.openThrough(w.Store)
			w.putRows(old, "a", "b")
			successor := w.openThrough(wrap(w.Store))
			w.Fails(old.Put(context.Background(), []byte("c"), nil), db.ErrFenced)
			w.wantRows(successor, "a", "b")
		})
	}
}

func TestAWriterWhoseFirstRecordIsCollectedCannotBeginItsSlotAnew(t *testing.T) {
	w := onFolder(t)
	link := w.NewLink(w.Store, 0)
	old := w.openThrough(link)
	var successor *db.DB
	link.Once(Puts(Slots).Replies(), func() {
		slots, err := filepath.Glob(filepath.Join(w.dir, "*", "wal", "*", "*"))
		w.OK(err)
		successor = w.openThrough(w.Store)
		w.OK(successor.Flush(w.Ctx))
		w.OK(os.Remove(slots[0])) // as GC may now
	})
	link.Refuse(Puts(Slots).Replies().Nth(1), objstore.ErrUnavailable)
	_ = old.Put(context.Background(), []byte("a"), nil) // the successor has it, so either answer is right
	w.Fails(old.Put(context.Background(), []byte("b"), nil), db.ErrFenced)
	w.wantRows(successor, "a")
}

func TestATornTailIsDroppedButDamageIsNot(t *testing.T) {
	w := onFolder(t)
	w.putRows(w.openThrough(w.Store), "a", "b", "c")
	spoilRow := func(key string) func([]byte) []byte {
		return func(slot []byte) []byte { return bytes.Replace(slot, []byte("of "+key), []byte("OF "+key), 1) }
	}
	for _, c := range []struct {
		spoil func([]byte) []byte
		rows  []string
	}{
		{func(slot []byte) []byte { return append(slot, make([]byte, 4096)...) }, []string{"a", "b", "c"}},
		{func(slot []byte) []byte { return slot[:len(slot)-9] }, []string{"a", "b"}},
		{spoilRow("a"), nil},
		{spoilRow("b"), nil},
	} {
		dir, _ := w.copied(c.spoil)
		_, verifyErr := db.Verify(w.Ctx, dir, nil)
		d, err := db.Open(w.Ctx, dir, nil)
		if c.rows == nil {
			w.Fails(err, db.ErrCorrupt, Slots)
			w.Fails(verifyErr, db.ErrCorrupt)
			continue
		}
		w.OK(verifyErr)
		w.OK(err)
		w.wantRows(d, c.rows...)
		w.OK(d.Close(w.Ctx))
	}
}

func TestALostLastRecordIsDamageOnceTheManifestCountsIt(t *testing.T) {
	w := onFolder(t)
	d := w.openThrough(w.Store)
	w.putRows(d, "a", "b")
	w.OK(d.Close(w.Ctx))
	dir, _ := w.copied(func(slot []byte) []byte { return slot[:bytes.LastIndex(slot, []byte("SKVR"))] })
	_, err := db.Verify(w.Ctx, dir, nil)
	w.Fails(err, db.ErrCorrupt)
}

func TestACheckpointEndsWithinASlotThatGrowsOn(t *testing.T) {
	w := onFolder(t)
	d := w.openThrough(w.Store)
	w.putRows(d, "a", "b")
	_, err := db.CreateCheckpoint(w.Ctx, w.dir, "early", 0, nil)
	w.OK(err)
	w.putRows(d, "c")
	clone := w.TempDir()
	w.OK(db.Clone(w.Ctx, clone, db.Source{URL: w.dir, Checkpoint: "early"}, nil))
	r, err := db.OpenReader(w.Ctx, clone, nil)
	w.OK(err)
	defer r.Close(w.Ctx)
	w.wantRows(r, "a", "b")
}

// ownScheme hides that a store is a folder.
type ownScheme struct{ objstore.Store }

func (s ownScheme) Traits() objstore.Traits {
	t := s.Store.Traits()
	t.URL = "metered://" + strings.TrimPrefix(t.URL, "file://")
	return t
}

func TestASuccessorThatCannotAppendStillStopsTheWriter(t *testing.T) {
	w := onFolder(t)
	old := w.openThrough(w.Store)
	w.putRows(old, "a")
	successor := w.openThrough(ownScheme{w.Store})
	w.Fails(old.Put(context.Background(), []byte("b"), nil), db.ErrFenced)
	w.wantRows(successor, "a")
}

func TestATornValueCannotPassForARecord(t *testing.T) {
	w := onFolder(t)
	d := w.openThrough(w.Store)
	w.putRows(d, "a")
	w.copied(func(slot []byte) []byte {
		// All of a record can be foreseen but its mark.
		forged := bytes.Clone(slot[:len(slot)-frame.TrailerSize])
		binary.LittleEndian.PutUint64(forged[frame.HeaderSize+8:], 1<<40)
		binary.LittleEndian.PutUint64(forged[frame.HeaderSize+16:], 12345)
		w.OK(d.Put(w.Ctx, []byte("b"), append(frame.End(forged), make([]byte, 100)...)))
		return slot
	})
	dir, _ := w.copied(func(slot []byte) []byte { return slot[:len(slot)-9] })
	again, err := db.Open(w.Ctx, dir, nil)
	w.OK(err)
	w.wantRows(again, "a")
	w.OK(again.Close(w.Ctx))
}

// A walMeter counts the bytes of WAL that are read.
type walMeter struct {
	objstore.Store
	read *atomic.Int64
}

func (m walMeter) Get(ctx context.Context, name string, v objstore.Version) (objstore.Object, error) {
	o, err := m.Store.Get(ctx, name, v)
	if strings.Contains(name, "/wal/") {
		m.read.Add(int64(len(o.Data)))
	}
	return o, err
}

func (m walMeter) Append(ctx context.Context, name string, data []byte, off int64) error {
	return objstore.Append(ctx, m.Store, name, data, off)
}

func (m walMeter) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	data, err := objstore.Tail(ctx, m.Store, name, off)
	m.read.Add(int64(len(data)))
	return data, err
}

func TestALaggingFeedReadsAGrowingSlotOnce(t *testing.T) {
	const behind = 1100 // more records than a writer keeps for its feeds
	w := onFolder(t)
	var read atomic.Int64
	d := w.openThrough(walMeter{w.Store, &read})
	feed, err := d.Feed(w.Ctx, 0)
	w.OK(err)
	defer feed.Close()
	for range 3 {
		for range behind {
			w.putRows(d, "k")
		}
		for range behind {
			w.OK(Failure(feed.Next(w.Ctx)))
		}
	}
	w.copied(func(slot []byte) []byte {
		w.Expect(0 < read.Load() && read.Load() < int64(len(slot))*5/4, "it read %d bytes of a slot of %d", read.Load(), len(slot))
		return slot
	})
}
