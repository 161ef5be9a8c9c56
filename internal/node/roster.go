package node

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// lagging is how far behind a follower must be for the manifest to say so.
const lagging = 2 * time.Second

// A member is what the writer knows of another node.
type member struct {
	heard   time.Time
	lag     time.Duration
	session *session // nil unless it is linked
}

type roster struct {
	mu      sync.Mutex
	members map[manifest.NodeID]*member
}

// with passes a member to f, under the lock.
func (r *roster) with(id manifest.NodeID, f func(*member)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.members[id] == nil {
		r.members[id] = &member{heard: time.Now()}
	}
	f(r.members[id])
}

// diagnose notices when the writer cannot read the manifest, or cannot store its WAL. A store
// that is only slow or full would be so for any node.
func (t *tenure) diagnose() {
	w := t.Writer
	var failures int64
	var failed time.Time
	for kv.Sleep(w.Life, Silence, nil) == nil {
		count := w.Conn.Monitor.Failures.Load()
		if _, err := w.Conn.Monitor.Failure(); count > failures && errors.Is(err, kv.ErrUnavailable) && !errors.Is(err, objstore.ErrFull) {
			failed = time.Now()
		}
		failures = count
		deaf := w.Tree.Freshness.Age() > w.PollInterval+patience
		t.stuck.Store(deaf || w.Stats().Lag > patience && time.Since(failed) < 2*patience)
	}
}

// supervise keeps the list of nodes true. While one is out of touch it also polls the
// manifest often, because that node is about to ask there whether the writer is alive.
func (t *tenure) supervise() {
	w := t.Writer
	for kv.Sleep(w.Life, beat, nil) == nil {
		_, alert := t.review(w.Conn.Manifest.Latest().Clone())
		var err error
		if alert {
			err = w.Poll(w.Life)
		}
		if err == nil {
			err = t.record(w.Life)
		}
		if err != nil && t.serving() {
			w.Conn.Monitor.Report("keep track of the other nodes", err)
		}
	}
}

func (t *tenure) record(ctx context.Context) error {
	stored := t.Writer.Conn.Manifest
	if changed, _ := t.review(stored.Latest().Clone()); !changed {
		return nil
	}
	_, err := stored.Commit(ctx, t.Writer.Epoch(), func(state *manifest.State) error {
		if changed, _ := t.review(state); !changed {
			return manifest.ErrUnchanged
		}
		return nil
	})
	return err
}

// review marks the nodes that are behind, and removes those that have long been away.
func (t *tenure) review(state *manifest.State) (changed, alert bool) {
	group := &state.Group
	for _, each := range t.node.others(state) {
		t.roster.with(each.ID, func(m *member) {
			quiet := time.Since(m.heard)
			lag, listed := max(quiet, m.lag), group.Node(each.ID)
			alert = alert || quiet > 2*beat
			switch {
			case quiet > patience && m.session == nil:
				group.Remove(each.ID)
			case lag > lagging && listed.Behind == 0:
				listed.Behind = t.node.Conn.Clock.Now() - kv.Time(lag.Milliseconds())
			case lag < lagging/2 && listed.Behind != 0:
				listed.Behind = 0
			default:
				return
			}
			changed = true
		})
	}
	t.roster.mu.Lock()
	defer t.roster.mu.Unlock()
	stored := &t.Writer.Conn.Manifest.Latest().Group
	maps.DeleteFunc(t.roster.members, func(id manifest.NodeID, m *member) bool { return m.session == nil && stored.Node(id) == nil })
	return changed, alert
}
