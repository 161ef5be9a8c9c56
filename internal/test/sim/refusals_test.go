package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/slatekv/slatekv/objstore"
)

// errUnproven marks the only stray refusals that the engine may believe: those of a kind
// of request that has never worked, and those of the test of a new database's store.
var errUnproven = errors.New("nothing says that it should work")

// A novice is a store as one objstore.Client has it, and knows what has worked for that.
type novice struct {
	objstore.Store
	reads, puts, deletes, lists atomic.Bool
}

func (p *process) openStore(ctx context.Context, url string) (objstore.Store, error) {
	return objstore.Use(&novice{Store: p.link})(ctx, url)
}

// learn notes an answer in worked, and marks a refusal that came before any.
func learn(worked *atomic.Bool, name string, err error) error {
	switch {
	case err == nil || isAny(err, objstore.ErrNotExist, objstore.ErrNotModified, objstore.ErrCondition):
		worked.Store(true)
	case isStray(err.Error()) && (!worked.Load() || strings.Contains(name, "/probe-")):
		return fmt.Errorf("%w: %w", err, errUnproven)
	}
	return err
}

func isStray(text string) bool {
	return strings.Contains(text, "injected 400") || strings.Contains(text, "injected 403")
}

func (n *novice) Get(ctx context.Context, name string, unless objstore.Version) (objstore.Object, error) {
	o, err := n.Store.Get(ctx, name, unless)
	return o, learn(&n.reads, name, err)
}

func (n *novice) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	return learn(&n.reads, name, n.Store.ReadAt(ctx, name, dst, off))
}

func (n *novice) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	version, err := n.Store.Put(ctx, name, data, cond)
	return version, learn(&n.puts, name, err)
}

func (n *novice) Append(ctx context.Context, name string, data []byte, off int64) error {
	return learn(&n.puts, name, objstore.Append(ctx, n.Store, name, data, off))
}

func (n *novice) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	data, err := objstore.Tail(ctx, n.Store, name, off)
	return data, learn(&n.reads, name, err)
}

func (n *novice) Delete(ctx context.Context, names []string) error {
	return learn(&n.deletes, strings.Join(names, " "), n.Store.Delete(ctx, names))
}

func (n *novice) List(ctx context.Context, prefix string, token objstore.PageToken) (objstore.Page, error) {
	page, err := n.Store.List(ctx, prefix, token)
	if n.reads.Load() {
		n.lists.Store(true)
	}
	return page, learn(&n.lists, prefix, err)
}

func (n *novice) Room() (free int64, known bool) { return objstore.Room(n.Store) }
