package harness

import (
	"context"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// URLOf returns the URL of a named database. A store holds any number of them, and
// they are opened with the options in [World.Base].
func (w *World) URLOf(name string) string { return w.Store.Traits().URL + "/" + name }

// Named returns the world of a named database.
func (w *World) Named(name string) *World {
	named := *w
	named.URL, named.prefix = w.URLOf(name), name+"/"
	return &named
}

// Source returns a named database as the source of a copy, at a checkpoint unless that is empty.
func (w *World) Source(name, checkpoint string) db.Source {
	return db.Source{URL: w.URLOf(name), Checkpoint: checkpoint}
}

// Part returns some keys of a named database as the source of a copy.
func (w *World) Part(name, start, end string) db.Source {
	return db.Source{URL: w.URLOf(name), Keys: Between(start, end)}
}

// Options returns a copy of the base options.
func (w *World) Options() *db.Options { return new(w.Base) }

// Admin returns the base options, for an operator's call.
func (w *World) Admin() *db.AdminOptions { return &db.AdminOptions{Options: w.Base} }

// Keyless returns the options of an operator who has no key.
func (w *World) Keyless() *db.Options { return &db.Options{Stores: w.Base.Stores, Logger: Quiet} }

// Faulty returns the base options with a link of their own.
func (w *World) Faulty(seed uint64) (*db.Options, *Link) {
	o, link := w.Options(), w.NewLink(w.Store, seed)
	o.Stores = objstore.Use(link)
	return o, link
}

// Doomed returns the options of a process that is killed at its nth step, which is
// either side of a request, and a function that says whether it came to that.
func (w *World) Doomed(n int) (*db.Options, func() bool) {
	o, link := w.Faulty(0)
	step := Request(func(storetest.Event) bool { return true })
	steps := link.Count(step)
	link.DieAt(step.Nth(n))
	return o, func() bool { return steps() >= n }
}

// AtEveryStep repeats a story, killing its victim one step later each time.
func AtEveryStep(t *testing.T, tell func(w *World, victim *db.Options)) {
	for n, killed := 1, true; killed && !t.Failed(); n++ {
		Story(t, func(w *World) {
			victim, died := w.Doomed(n)
			defer func() {
				killed = died()
				if w.Failed() {
					w.Logf("killed at step %d", n)
				}
			}()
			tell(w, victim)
		})
	}
}

// OpenDBWith opens a named database, and closes it when the test ends.
func (w *World) OpenDBWith(name string, o *db.Options) *db.DB {
	w.Helper()
	d, err := db.Open(w.Ctx, w.URLOf(name), o)
	w.OK(err)
	w.Cleanup(func() { _ = d.Close(context.WithoutCancel(w.Ctx)) })
	return d
}

// OpenDB opens a named database with the base options.
func (w *World) OpenDB(name string) *db.DB {
	w.Helper()
	return w.OpenDBWith(name, w.Options())
}

// Put writes each "key=value" durably, in a slot of its own.
func (w *World) Put(d *db.DB, pairs ...string) {
	w.Helper()
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		w.OK(d.Put(w.Ctx, []byte(key), []byte(value)))
	}
}

// Flushed puts pairs into a table of their own.
func (w *World) Flushed(d *db.DB, pairs ...string) {
	w.Helper()
	w.Put(d, pairs...)
	w.OK(d.Flush(w.Ctx))
}

// Checkpoint makes a checkpoint of a named database.
func (w *World) Checkpoint(name, checkpoint string) db.Checkpoint {
	w.Helper()
	c, err := db.CreateCheckpoint(w.Ctx, w.URLOf(name), checkpoint, 0, w.Keyless())
	w.OK(err)
	return c
}

// Describe describes a named database.
func (w *World) Describe(name string) db.Info {
	w.Helper()
	info, err := db.Describe(w.Ctx, w.URLOf(name), w.Options())
	w.OK(err)
	return info
}

// PairsAt returns the rows of a database, or of a checkpoint if the name is "database@checkpoint".
func (w *World) PairsAt(name string) (pairs []string, err error) {
	w.Helper()
	var r *db.Reader
	if name, checkpoint, at := strings.Cut(name, "@"); at {
		r, err = db.OpenCheckpoint(w.Ctx, w.URLOf(name), checkpoint, w.Options())
	} else {
		r, err = db.OpenReader(w.Ctx, w.URLOf(name), w.Options())
	}
	if err != nil {
		return nil, err
	}
	defer func() { w.OK(r.Close(w.Ctx)) }()
	return w.Pairs(r), nil
}

// HoldsAt demands that a database or a checkpoint has exactly these rows, and verifies.
func (w *World) HoldsAt(name string, want ...string) {
	w.Helper()
	pairs, err := w.PairsAt(name)
	w.OK(err)
	w.SameList(pairs, want...)
	if name, checkpoint, at := strings.Cut(name, "@"); at {
		w.OK(Failure(db.VerifyCheckpoint(w.Ctx, w.URLOf(name), checkpoint, w.Admin())))
	} else {
		w.OK(Failure(db.Verify(w.Ctx, w.URLOf(name), w.Admin())))
	}
}
