package manifest

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestCommitThatRivalsCrowdOutStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), storetest.WithRewriteGap(objstore.NewMemory(), time.Second)
		rival, link := Open(store, nil, nil), storetest.NewFaulty(store, 1)
		if _, err := rival.Create(ctx, New()); err != nil {
			t.Fatal(err)
		}
		count := func(s *State) error {
			s.Generation++
			return nil
		}
		var stale objstore.Version
		link.SetHook(func(ctx context.Context, e storetest.Event) error {
			if e.Op == storetest.Put && stale == "" {
				stale = e.Cond.Match
				if _, err := rival.Commit(ctx, 0, count); err != nil {
					return err
				}
			}
			if e.Op != storetest.Put || e.Cond.Match != stale {
				return nil
			}
			return fmt.Errorf("%w: too many writes to the name", objstore.ErrUnavailable)
		})
		if state, err := Open(link, nil, nil).Commit(ctx, 0, count); err != nil || state.Generation != 2 {
			t.Fatalf("got %+v, %v", state, err)
		}
	})
}
