package db_test

import (
	"context"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestConsumerOfAQuietRangeRestsAndCanResume(t *testing.T) {
	Story(t, func(w *World) {
		const retention = 20 * time.Minute
		d := w.Open(db.Options{Retention: retention})
		d.MustPut("order/1", "lamp")
		w.Fails(ship(w.Within(retention/5), d.DB, 0), context.DeadlineExceeded)
		w.Expect(d.Stats().Last == 2, "one order led to %d writes", d.Stats().Last-1)

		resume := func(duration time.Duration) {
			position, err := db.DecodeInt64([]byte(w.Get(d, "position")))
			w.OK(err)
			w.Fails(ship(w.Within(duration), d.DB, db.Seq(position)), context.DeadlineExceeded)
		}
		resume(3 * retention)
		w.Expect(d.Stats().Last <= 2+3*4, "three quiet retentions led to %d writes", d.Stats().Last-2)
		d = d.Reopen()
		w.Collect()
		w.Expect(d.Stats().Oldest > 2, "the first position is still kept")
		d.MustPut("order/2", "desk")
		resume(time.Second)
		w.Expect(w.Get(d, "shipped/order/2") == "desk", "the second order went astray")
	})
}

func TestFeedOfARangePassesOverABacklog(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Retention: time.Hour})
		var last db.Seq
		for i := range 100 {
			last = d.MustWrite(Rows{Key(i): ""}, nil)
		}
		Pass(30 * time.Minute)
		feed, err := w.Follow(db.Options{}).Feed(w.Ctx, 0)
		w.OK(err)
		defer feed.Close()
		feed.Only(db.Prefix([]byte("order/")))
		w.Fails(Failure(feed.Next(w.Within(time.Millisecond))), context.DeadlineExceeded)
		commit, err := feed.Next(w.Within(time.Minute))
		w.OK(err)
		w.Expect(commit.Seq == last && len(commit.Changes) == 0, "got %+v, want only the position %d", commit, last)
		w.Fails(Failure(feed.Next(w.Within(time.Hour))), context.DeadlineExceeded)
	})
}
