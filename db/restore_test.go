package db_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// writes makes n durable writes, and returns the number of the last.
func writes(w *World, d *db.DB, n int) db.Seq {
	w.Helper()
	for range n {
		w.Put(d, "k=v")
	}
	return d.Stats().Durable
}

// disowns checks that d knows neither a write nor a feed's position of this number.
func disowns(w *World, d *db.DB, seq db.Seq, wants ...error) {
	w.Helper()
	feed, feedErr := d.Feed(w.Ctx, seq)
	if feedErr == nil {
		feed.Close()
	}
	waitErr := d.WaitDurable(w.Ctx, seq)
	for _, want := range wants {
		if errors.Is(feedErr, want) && errors.Is(waitErr, want) {
			return
		}
	}
	w.Fatalf("write %d: a feed gives %v, and waiting gives %v", seq, feedErr, waitErr)
}

func TestCopyNeverIssuesANumberOfItsSource(t *testing.T) {
	copies := map[string]func(w *World){
		"backup": func(w *World) { backup(w, "copy", w.Source("p", "")) },
		"clone":  func(w *World) { clone(w, "copy", w.Source("p", "")) },
		"union":  func(w *World) { clone(w, "copy", w.Part("p", "", "m"), w.Part("p", "m", "")) },
		"clone of a backup": func(w *World) {
			backup(w, "b", w.Source("p", ""))
			clone(w, "copy", w.Source("b", ""))
		},
		"clone of a checkpoint": func(w *World) {
			w.Checkpoint("p", "c")
			clone(w, "copy", w.Source("p", "c"))
		},
	}
	for name, take := range copies {
		for _, closed := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				Story(t, func(w *World) {
					w.Put(w.OpenDB("origin"), "k=v")
					clone(w, "p", w.Source("origin", "")) // the source is a copy itself
					p := w.OpenDB("p")
					copied := writes(w, p, 3)
					if closed {
						w.OK(p.Close(w.Ctx))
					}
					take(w)
					var later []db.Seq
					for range 4 { // each writer but the first takes over as after a crash
						later = append(later, writes(w, w.OpenDB("p"), 5))
					}
					for range 4 {
						d := w.OpenDB("copy")
						if last := writes(w, d, 8); last >= 1<<53 {
							w.Fatalf("JSON cannot hold %d", last)
						}
						w.OK(d.WaitDurable(w.Ctx, copied))
						for _, seq := range later {
							disowns(w, d, seq, db.ErrLost)
						}
					}
				})
			})
		}
	}
}

func TestTwoRestoresOfOneBackupShareNoNumber(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Put(p, "k=v")
		w.OK(p.Close(w.Ctx))
		backup(w, "b", w.Source("p", ""))
		clone(w, "first", w.Source("b", ""))
		clone(w, "second", w.Source("b", ""))
		first, second := writes(w, w.OpenDB("first"), 5), writes(w, w.OpenDB("second"), 5)
		if max(first, second)-min(first, second) < 5 {
			w.Fatalf("they have come to %d and %d", first, second)
		}
	})
}

func TestFeedGoesOnFromTheLastWriteOfABackup(t *testing.T) {
	Story(t, func(w *World) {
		w.Put(w.OpenDB("p"), "a=1")
		report := backup(w, "b", w.Source("p", ""))
		d := w.OpenDB("b")
		feed, err := d.Feed(w.Ctx, report.Seq)
		w.OK(err)
		defer feed.Close()
		want := writes(w, d, 1)
		commit, err := feed.Next(w.Ctx)
		w.OK(err)
		if commit.Seq != want {
			w.Fatalf("got write %d, want %d", commit.Seq, want)
		}
	})
}

func TestNoDatabaseIsMadeOverRemainsThatCannotBeRemoved(t *testing.T) {
	Story(t, func(w *World) {
		w.Flushed(w.OpenDB("p"), "a=1")
		o, faulty := w.Faulty(0)
		faulty.SetHook(func(_ context.Context, event storetest.Event) error {
			if event.Op == storetest.Delete && !strings.Contains(event.Name, "probe-") {
				return objstore.ErrDenied
			}
			return nil
		})
		w.Fails(db.Destroy(w.Ctx, w.URLOf("p"), o), objstore.ErrDenied, "remains")
		d, err := db.Open(w.Ctx, w.URLOf("p"), o)
		if err == nil {
			w.OK(d.Close(w.Ctx))
		}
		w.Fails(err, objstore.ErrDenied, "remains")
		w.OpenDB("p")
		w.SameList(w.Named("p").Objects(Tables))
	})
}
