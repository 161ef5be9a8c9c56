package contract

import (
	"os"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
)

// keyring returns the keys with these names. The first is the current one.
func keyring(names ...db.KeyID) *db.Keyring {
	ring := &db.Keyring{Current: names[0], Keys: map[db.KeyID][]byte{}}
	for _, name := range names {
		ring.Keys[name] = []byte(noise(string(name), 32))
	}
	return ring
}

func TestEncryptionLeavesNothingInClear(t *testing.T) {
	const secret = "SECRET"
	// Without a keyring the same search must find the secret in every place.
	variants(t, map[string]*db.Keyring{"encrypted": keyring("one"), "in clear": nil}, func(w *world, keys *db.Keyring) {
		o := tiny
		o.Keyring, o.NoCompression, o.CacheDir = keys, true, w.TempDir()
		o.MergeOperator, o.PrefixExtractor, o.CompactionFilter = db.Append(), db.FixedPrefix(len(secret)), censor{}
		d, want := w.open(o), rows{}
		seen := map[string]bool{}
		search := func() {
			for name, data := range w.contents() {
				for _, kind := range []string{manifest, slots, tables, "/checkpoints/"} {
					seen[kind] = seen[kind] || strings.Contains(name, kind) && strings.Contains(data, secret)
				}
				w.expect(keys == nil || !strings.Contains(name+data, secret), "%s holds the secret", name)
			}
		}
		d.at(puts(manifest).replies(), search) // sees each merge's key ranges, too
		for i := range 2000 {
			want[secret+key(i)] = secret + noise(key(i), 200)
		}
		w.ok(failure(d.Ingest(w.ctx, want.sorted())))
		w.ok(d.DeleteRange(w.ctx, between(secret+"x", secret+"y")))
		d.merge(secret+"merged", secret)
		d.put(secret+"filtered", "drop")
		d.compact(full)
		w.ok(failure(d.Checkpoint(w.ctx, "mark", 0)))
		w.holds(d, want.with(rows{secret + "merged": secret}))
		search()
		d.close()

		cached, err := os.ReadFile(cacheFile(o.CacheDir, "data"))
		w.ok(err)
		w.expect(len(cached) > 400_000, "the disk cache holds only %d bytes", len(cached))
		seen["the disk cache"] = strings.Contains(string(cached), secret)
		for place, found := range seen {
			w.expect(found == (keys == nil), "the secret is in %s: %v", place, found)
		}
	})
}

func TestFullCompactionRetiresAnOldKey(t *testing.T) {
	variants(t, map[string]*db.Keyring{"from an old key": keyring("old"), "from no key": nil}, func(w *world, first *db.Keyring) {
		d, want := w.open(db.Options{Keyring: first}), numbered(100, "v", 100)
		d.load(want)
		d.put("in the WAL", "1")
		d.kill()
		want["in the WAL"] = "1"

		d = w.open(db.Options{Keyring: keyring("new", "old")})
		w.holds(d, want)
		d.flush()
		if first != nil {
			early, err := w.process(db.Options{Keyring: keyring("new")}).tryFollow()
			if err == nil {
				err = failure(tryScan(w.ctx, early, all, false))
			}
			w.fails(err, db.ErrInvalid, `"old"`)
		}
		d.compact(full)
		d.close()
		pass(pinsMove)
		w.collect() // needs no key

		d = w.open(db.Options{Keyring: keyring("new")})
		w.holds(d, want)
		w.ok(failure(d.tryVerify()))
	})
}

func TestWrongKeyIsAClearErrorAndHarmsNothing(t *testing.T) {
	impostor := keyring("main")
	impostor.Keys["main"] = keyring("other").Keys["other"]
	variants(t, map[string]*db.Keyring{"no key": nil, "another name": keyring("other"), "other bytes": impostor}, func(w *world, keys *db.Keyring) {
		d := w.open(db.Options{Keyring: keyring("main")})
		for range 2 { // first empty, and then with a table
			p := w.process(db.Options{Keyring: keys})
			w.fails(failure(p.tryOpen()), db.ErrInvalid, `"main"`)
			w.fails(failure(p.tryFollow()), db.ErrInvalid, `"main"`)
			w.fails(p.compactAll(), db.ErrInvalid, `"main"`)
			d.load(rows{"a": "1"})
		}
		w.holds(d.reopen(), rows{"a": "1"})
	})
}
