// Package lineage lets a copy of a database take over the key under which the
// store encrypts the original. Only the stores know of that key, so it travels
// between them in the context of the call that makes the copy.
package lineage

import (
	"context"
	"sync"
)

// A Key names a key that the store's server holds.
type Key struct{ Algorithm, ID string }

// A Bucket identifies the place within which a key is known to be usable.
type Bucket struct{ Endpoint, Name string }

type keysKey struct{}

// Follow returns a context for making a copy.
func Follow(ctx context.Context) context.Context {
	return context.WithValue(ctx, keysKey{}, new(sync.Map))
}

// Note says that a database in b is under key. The first for each bucket counts.
func Note(ctx context.Context, b Bucket, key Key) {
	if keys, ok := ctx.Value(keysKey{}).(*sync.Map); ok && key.ID != "" {
		keys.LoadOrStore(b, key)
	}
}

// Source returns the key that was noted for b, or the zero Key.
func Source(ctx context.Context, b Bucket) Key {
	if keys, ok := ctx.Value(keysKey{}).(*sync.Map); ok {
		if key, ok := keys.Load(b); ok {
			return key.(Key)
		}
	}
	return Key{}
}
