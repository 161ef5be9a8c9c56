package main

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	. "github.com/slatekv/slatekv/internal/test/harness"
)

func Example() {
	defer func(args []string) { os.Args = args }(os.Args)
	os.Args = []string{"documents", "mem://"}
	main()
	// Output:
	// [{3 ann 2030-01-04 00:00:00 +0000 UTC} {2 ann 2030-01-03 00:00:00 +0000 UTC}]
	// [{0 ann 2030-01-01 00:00:00 +0000 UTC}]
}

func TestPagesFollowPostsThatChangeAuthorAndTime(t *testing.T) {
	Story(t, func(w *World) {
		d, posts, authors := w.OpenDB("posts"), map[int]Post{}, []string{"ann", "anna", ""}
		r := rand.New(rand.NewPCG(1, 2))
		for range 300 {
			p := Post{r.IntN(100), authors[r.IntN(3)], time.Unix(r.Int64N(20)-10, 0).UTC()}
			w.OK(Save(w.Ctx, d, p))
			posts[p.ID] = p
		}
		for _, author := range authors {
			want := slices.SortedFunc(maps.Values(posts), func(a, b Post) int { return cmp.Or(b.Written.Compare(a.Written), a.ID-b.ID) })
			after := ""
			for want := range slices.Chunk(slices.DeleteFunc(want, func(p Post) bool { return p.Author != author }), 7) {
				page, next, err := ByAuthor(w.Ctx, d, author, after, 7)
				w.Expect(err == nil && slices.Equal(page, want), "got %v, %v, want %v", page, err, want)
				after = next
			}
			page, _, err := ByAuthor(w.Ctx, d, author, after, 7)
			w.Expect(err == nil && len(page) == 0, "after the last page: %v, %v", page, err)
		}
	})
}
