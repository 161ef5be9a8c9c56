// Package transfer lets a store tell its caller how large a download has turned
// out to be, so that the caller can allow it time, and that an upload never arrived.
package transfer

import (
	"context"
	"errors"
)

// ErrUnsent marks an upload that was cancelled before all its bytes had left. The
// store neither applies it nor charges for it.
var ErrUnsent = errors.New("the upload was cut short")

type key struct{}

// Watch returns a context in which [Announce] calls f.
func Watch(ctx context.Context, f func(size int64)) context.Context {
	return context.WithValue(ctx, key{}, f)
}

// Announce says that a body of size bytes is about to be read.
func Announce(ctx context.Context, size int64) {
	if f, ok := ctx.Value(key{}).(func(int64)); ok {
		f(size)
	}
}
