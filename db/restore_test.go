package db_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// writes makes n durable writes, and returns the number of the last.
func (e *estate) writes(d *db.DB, n int) db.Seq {
	e.Helper()
	for range n {
		e.put(d, "k=v")
	}
	return d.Stats().Durable
}

// disowns checks that d knows neither a write nor a feed's position of this number.
func (e *estate) disowns(d *db.DB, seq db.Seq, wants ...error) {
	e.Helper()
	feed, feedErr := d.Feed(e.ctx, seq)
	if feedErr == nil {
		feed.Close()
	}
	waitErr := d.WaitDurable(e.ctx, seq)
	for _, want := range wants {
		if errors.Is(feedErr, want) && errors.Is(waitErr, want) {
			return
		}
	}
	e.Fatalf("write %d: a feed gives %v, and waiting gives %v", seq, feedErr, waitErr)
}

func TestCopyNeverIssuesANumberOfItsSource(t *testing.T) {
	copies := map[string]func(e *estate){
		"backup": func(e *estate) { e.backup("copy", e.source("p", "")) },
		"clone":  func(e *estate) { e.clone("copy", e.source("p", "")) },
		"union":  func(e *estate) { e.clone("copy", e.part("p", "", "m"), e.part("p", "m", "")) },
		"clone of a backup": func(e *estate) {
			e.backup("b", e.source("p", ""))
			e.clone("copy", e.source("b", ""))
		},
		"clone of a checkpoint": func(e *estate) {
			e.checkpoint("p", "c")
			e.clone("copy", e.source("p", "c"))
		},
	}
	for name, take := range copies {
		for _, closed := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				inEstate(t, func(e *estate) {
					e.put(e.open("origin"), "k=v")
					e.clone("p", e.source("origin", "")) // the source is a copy itself
					p := e.open("p")
					copied := e.writes(p, 3)
					if closed {
						e.ok(p.Close(e.ctx))
					}
					take(e)
					var later []db.Seq
					for range 4 { // each writer but the first takes over as after a crash
						later = append(later, e.writes(e.open("p"), 5))
					}
					for range 4 {
						d := e.open("copy")
						if last := e.writes(d, 8); last >= 1<<53 {
							e.Fatalf("JSON cannot hold %d", last)
						}
						e.ok(d.WaitDurable(e.ctx, copied))
						for _, seq := range later {
							e.disowns(d, seq, db.ErrLost)
						}
					}
				})
			})
		}
	}
}

func TestTwoRestoresOfOneBackupShareNoNumber(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.put(p, "k=v")
		e.ok(p.Close(e.ctx))
		e.backup("b", e.source("p", ""))
		e.clone("first", e.source("b", ""))
		e.clone("second", e.source("b", ""))
		first, second := e.writes(e.open("first"), 5), e.writes(e.open("second"), 5)
		if max(first, second)-min(first, second) < 5 {
			e.Fatalf("they have come to %d and %d", first, second)
		}
	})
}

func TestFeedGoesOnFromTheLastWriteOfABackup(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.put(e.open("p"), "a=1")
		report := e.backup("b", e.source("p", ""))
		d := e.open("b")
		feed, err := d.Feed(e.ctx, report.Seq)
		e.ok(err)
		defer feed.Close()
		want := e.writes(d, 1)
		commit, err := feed.Next(e.ctx)
		e.ok(err)
		if commit.Seq != want {
			e.Fatalf("got write %d, want %d", commit.Seq, want)
		}
	})
}

func TestNoDatabaseIsMadeOverRemainsThatCannotBeRemoved(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.flushed(e.open("p"), "a=1")
		o, faulty := e.process(0)
		faulty.SetHook(func(_ context.Context, event storetest.Event) error {
			if event.Op == storetest.Delete && !strings.Contains(event.Name, "probe-") {
				return objstore.ErrDenied
			}
			return nil
		})
		e.fails(db.Destroy(e.ctx, e.url("p"), o), objstore.ErrDenied, "remains")
		d, err := db.Open(e.ctx, e.url("p"), o)
		if err == nil {
			e.ok(d.Close(e.ctx))
		}
		e.fails(err, objstore.ErrDenied, "remains")
		e.open("p")
		e.same(e.objects("p", "/tables/"))
	})
}
