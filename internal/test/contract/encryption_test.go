package contract

import (
	"os"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// keyring returns the keys with these names. The first is the current one.
func keyring(names ...db.KeyID) *db.Keyring {
	ring := &db.Keyring{Current: names[0], Keys: map[db.KeyID][]byte{}}
	for _, name := range names {
		ring.Keys[name] = []byte(Noise(string(name), 32))
	}
	return ring
}

func TestEncryptionLeavesNothingInClear(t *testing.T) {
	const secret = "SECRET"
	// Without a keyring the same search must find the secret in every place.
	Variants(t, map[string]*db.Keyring{"encrypted": keyring("one"), "in clear": nil}, func(w *World, keys *db.Keyring) {
		o := tiny
		o.Keyring, o.NoCompression, o.CacheDir = keys, true, w.TempDir()
		o.MergeOperator, o.PrefixExtractor, o.CompactionFilter = db.Append(), db.FixedPrefix(len(secret)), censor{}
		d, want := w.Open(o), Rows{}
		seen := map[string]bool{}
		search := func() {
			for name, data := range w.Contents() {
				for _, kind := range []string{Manifest, Slots, Tables, "/checkpoints/"} {
					seen[kind] = seen[kind] || strings.Contains(name, kind) && strings.Contains(data, secret)
				}
				w.Expect(keys == nil || !strings.Contains(name+data, secret), "%s holds the secret", name)
			}
		}
		d.Link.At(Puts(Manifest).Replies(), search) // sees each merge's key ranges, too
		for i := range 2000 {
			want[secret+Key(i)] = secret + Noise(Key(i), 200)
		}
		w.OK(Failure(d.Ingest(w.Ctx, want.Sorted())))
		w.OK(d.DeleteRange(w.Ctx, Between(secret+"x", secret+"y")))
		d.MustMerge(secret+"merged", secret)
		d.MustPut(secret+"filtered", "drop")
		d.MustCompact(full)
		w.OK(Failure(d.Checkpoint(w.Ctx, "mark", 0)))
		w.Holds(d, want.With(Rows{secret + "merged": secret}))
		search()
		d.MustClose()

		cached, err := os.ReadFile(cacheFile(o.CacheDir, "data"))
		w.OK(err)
		w.Expect(len(cached) > 400_000, "the disk cache holds only %d bytes", len(cached))
		seen["the disk cache"] = strings.Contains(string(cached), secret)
		for place, found := range seen {
			w.Expect(found == (keys == nil), "the secret is in %s: %v", place, found)
		}
	})
}

func TestFullCompactionRetiresAnOldKey(t *testing.T) {
	Variants(t, map[string]*db.Keyring{"from an old key": keyring("old"), "from no key": nil}, func(w *World, first *db.Keyring) {
		d, want := w.Open(db.Options{Keyring: first}), Numbered(100, "v", 100)
		d.MustLoad(want)
		d.MustPut("in the WAL", "1")
		d.Kill()
		want["in the WAL"] = "1"

		d = w.Open(db.Options{Keyring: keyring("new", "old")})
		w.Holds(d, want)
		d.MustFlush()
		if first != nil {
			early, err := w.Process(db.Options{Keyring: keyring("new")}).TryFollow()
			if err == nil {
				err = Failure(TryScan(w.Ctx, early, all, false))
			}
			w.Fails(err, db.ErrInvalid, `"old"`)
		}
		d.MustCompact(full)
		d.MustClose()
		Pass(pinsMove)
		w.Collect() // needs no key

		d = w.Open(db.Options{Keyring: keyring("new")})
		w.Holds(d, want)
		w.OK(Failure(d.TryVerify()))
	})
}

func TestWrongKeyIsAClearErrorAndHarmsNothing(t *testing.T) {
	impostor := keyring("main")
	impostor.Keys["main"] = keyring("other").Keys["other"]
	Variants(t, map[string]*db.Keyring{"no key": nil, "another name": keyring("other"), "other bytes": impostor}, func(w *World, keys *db.Keyring) {
		d := w.Open(db.Options{Keyring: keyring("main")})
		for range 2 { // first empty, and then with a table
			p := w.Process(db.Options{Keyring: keys})
			w.Fails(Failure(p.TryOpen()), db.ErrInvalid, `"main"`)
			w.Fails(Failure(p.TryFollow()), db.ErrInvalid, `"main"`)
			w.Fails(p.CompactAll(), db.ErrInvalid, `"main"`)
			d.MustLoad(Rows{"a": "1"})
		}
		w.Holds(d.Reopen(), Rows{"a": "1"})
	})
}
