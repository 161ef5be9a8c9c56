package store

import (
	"context"
	"crypto/sha256"
	"errors"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

func hashOf(module []byte) layout.ID {
	sum := sha256.Sum256(module)
	return layout.ID(sum[:len(layout.ID{})])
}

// StoreModule stores an operator's code with database id, and returns its hash.
func (conn *Conn) StoreModule(ctx context.Context, id layout.ID, module []byte) (layout.ID, error) {
	hash := hashOf(module)
	if state := conn.Manifest.Latest(); state != nil && state.Status == manifest.Live && state.Settings.OperatorHash == hash {
		return hash, nil
	}
	_, err := conn.Store.Put(ctx, id.Operator(hash), frame.Wrap(frame.Operator, module), objstore.Condition{})
	return hash, err
}

// Module returns the stored code of the operator that state names.
func (conn *Conn) Module(ctx context.Context, state *manifest.State) ([]byte, error) {
	name := state.ID.Operator(state.Settings.OperatorHash)
	object, err := conn.Store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil, kv.Corrupt(name, errors.New("it is missing"))
	} else if err != nil {
		return nil, err
	}
	module, err := frame.Open(name, frame.Operator, object.Data)
	if err == nil && hashOf(module) != state.Settings.OperatorHash {
		return nil, kv.Corrupt(name, errors.New("it holds another operator's code"))
	}
	return module, err
}
