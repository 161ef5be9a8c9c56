package db_test

import (
	"slices"
	"strings"

	"github.com/slatekv/slatekv/db"
)

func pair(row db.Row) string { return string(row.Key) + "=" + string(row.Value) }

// comparePages reads the first few pages of a scan.
func (h *history) comparePages(r db.Readable, keys db.Range, o db.ScanOptions, want []string) {
	h.Helper()
	o.Limit = 1 + h.IntN(1<<h.IntN(6))
	for range 3 {
		var page []string
		for row, err := range r.Scan(h.Context(), keys, &o) {
			h.check(err)
			page, o.After = append(page, pair(row)), string(row.Key)
		}
		if !slices.Equal(page, want[:min(len(want), o.Limit)]) {
			h.Fatalf("in %q, the page that led to %+v is %q; the rows left are %q", keys, o, page, want)
		}
		want = want[len(page):]
	}
}

// compareCursor makes random seeks and moves. Row i of the model is at place 2i+1, and the
// even places lie between rows.
func (h *history) compareCursor(r db.Readable, keys db.Range, o db.ScanOptions, rows []string) {
	h.Helper()
	const outside = -1
	o.Limit = h.IntN(2) * h.IntN(4)
	c := r.Cursor(h.Context(), keys, &o)
	defer c.Close()
	place, step, taken := outside, 1, 0
	var moves []string
	for range 16 {
		switch h.IntN(12) {
		case 0:
			c.Seek(nil)
			place, taken, moves = outside, 0, append(moves, "Seek()")
		case 1, 2:
			key := string(h.key())
			c.Seek([]byte(key))
			place, taken, moves = 2*rowsBefore(rows, key, o.Reverse), 0, append(moves, key)
		case 3, 4, 5:
			step, taken = -step, 0
		}
		move, name := c.Next, "Next"
		if step < 0 {
			move, name = c.Prev, "Prev"
		}
		moves = append(moves, name)
		if place == outside {
			place = len(rows) * (1 - step)
		}
		place += step * (place % 2)
		want := "="
		if next := place + step; 0 < next && next < 2*len(rows) && (o.Limit == 0 || taken < o.Limit) {
			place, taken, want = next, taken+1, rows[next/2]
		}
		if found := move(); found != (want != "=") || pair(c.Row()) != want {
			h.Fatalf("in %q, %+v, %v gives %q, %v; want %q", keys, o, moves, pair(c.Row()), c.Err(), want)
		}
	}
	h.check(c.Err())
}

func rowsBefore(rows []string, key string, reverse bool) (n int) {
	for _, row := range rows {
		if k, _, _ := strings.Cut(row, "="); k != key && k < key != reverse {
			n++
		}
	}
	return n
}
