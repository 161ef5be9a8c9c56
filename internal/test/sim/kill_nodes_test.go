//go:build unix

package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
)

const nodeRole, blowsPerGroup = "node", 20

// serveForEver runs the users of one node, and prints what they do.
func serveForEver(ctx context.Context, url, name string, dice dice) error {
	d, err := cluster.Open(ctx, url, "127.0.0.1:0", &cluster.Options{Options: db.Options{MergeOperator: db.Int64Add(), MemtableSize: 8 << 10}})
	if err != nil {
		return err
	}
	var printing sync.Mutex
	l := &ledger{process: name + "-", tell: func(e remark) {
		printing.Lock()
		defer printing.Unlock()
		_ = json.NewEncoder(os.Stdout).Encode(e) // if the parent has gone, this process is ending
	}}
	group, ctx := errgroup.WithContext(ctx)
	for i := range 3 {
		u := l.newUser(d, dice.fork(), fmt.Sprint(name, "/", i))
		group.Go(func() error {
			for sleep(ctx, u.dice.upTo(40*time.Millisecond)) {
				// A read gives up after a while without a writer, and a lost NoWait write is reported.
				if what, err := u.act(ctx); err != nil && !errors.Is(err, db.ErrUnavailable) && !errors.Is(err, db.ErrLost) {
					return fmt.Errorf("%s: %w", what, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// TestRealNodes kills and freezes the processes of a group, and checks all that their users saw.
func TestRealNodes(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a server")
	}
	root, blows, calls := testserver.MinIO(t), int(share(*kills, 8, 0)), 0
	for done := 0; done < blows && !t.Failed(); done += blowsPerGroup {
		url, err := objstore.Join(root, fmt.Sprint("group", done))
		must(t, err)
		r := &ring{arena: &arena{T: t, dice: newDice(*first + uint64(done)), url: url}, pending: map[string]remark{}, safe: map[string]int64{}}
		r.arena.hear = r.hear
		r.fight(min(blowsPerGroup, blows-done))
		calls += len(r.accesses)
	}
	t.Logf("%d kills and freezes, with %d calls on registers", blows, calls)
}

// A ring is an arena for nodes. Its ledger's lock guards the maps.
type ring struct {
	*arena
	ledger
	pending map[string]remark // each user's call that has not returned
	safe    map[string]int64
}

func (r *ring) hear(line []byte) (wrote bool) {
	var e remark
	if json.Unmarshal(line, &e) != nil {
		return false // it was killed in the middle of a line
	}
	r.ledger.mu.Lock()
	defer r.ledger.mu.Unlock()
	r.safe[e.User], r.pending[e.User] = e.Safe, e
	if e.Ended {
		delete(r.pending, e.User)
	}
	if e.Happened {
		a := access{called: e.Called, returned: e.Returned, key: e.Key, old: e.Old, value: e.Value, blind: e.Blind, other: e.Other, wrote: e.Wrote}
		if e.Unknown {
			a.unknown = 1
		}
		r.accesses = append(r.accesses, a)
	}
	return e.Happened && e.Wrote
}

func (r *ring) fight(blows int) {
	var nodes [3]*child
	for i := range nodes {
		nodes[i] = r.start(nodeRole)
		nodes[i].awaitWrite()
	}
	for range blows {
		time.Sleep(r.dice.upTo(500 * time.Millisecond))
		i := r.victim(nodes[:])
		if r.dice.oneIn(2) {
			nodes[i].freeze()
			time.Sleep(r.dice.upTo(3 * time.Second))
			nodes[i].signal(syscall.SIGCONT)
		} else {
			nodes[i].kill()
			nodes[i] = r.start(nodeRole)
			nodes[i].awaitWrite()
		}
	}
	for _, n := range nodes {
		n.kill()
	}
	r.judge()
}

// victim returns the writer, three times in four.
func (r *ring) victim(nodes []*child) int {
	victim, latest := r.dice.IntN(len(nodes)), ""
	if r.dice.oneIn(4) {
		return victim
	}
	for i, n := range nodes {
		if since := n.log.lastWith("now the writer"); since > latest {
			victim, latest = i, since
		}
	}
	return victim
}

func (r *ring) judge() {
	for _, e := range r.pending {
		r.accesses = append(r.accesses, access{called: e.Called, key: e.Key, value: e.Value, blind: true, wrote: true, unknown: 1})
	}
	for name, safe := range r.safe {
		r.users = append(r.users, &user{name: name, safe: safe, doubtful: 1 << 40})
	}
	d, err := db.Open(r.Context(), r.url, nil)
	must(r.T, err)
	r.process = "auditor"
	r.conclude(harness.NewWorld(r.T, objstore.NewMemory()), d)
	must(r.T, harness.Failure(db.Verify(r.Context(), r.url, nil)))
	r.checkRegisters(r.T)
}
