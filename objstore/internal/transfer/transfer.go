// Package transfer carries news about one attempt between a store and the client
// that calls it, in the attempt's context.
package transfer

import (
	"context"
	"errors"
)

// ErrUnsent marks an upload that was cancelled before all its bytes had left. The
// store neither applies it nor charges for it.
var ErrUnsent = errors.New("the upload was cut short")

// An Attempt is the caller's side of one request. Every field is optional, and
// the functions may be called on any goroutine.
type Attempt struct {
	Announce func(size int64)
	Moved    func(n int)
	Failure  error
}

type key struct{}

// Watch returns a context through which a store reaches a.
func Watch(ctx context.Context, a *Attempt) context.Context {
	return context.WithValue(ctx, key{}, a)
}

// Announce says that a body of size bytes is about to be read.
func Announce(ctx context.Context, size int64) {
	if a, ok := ctx.Value(key{}).(*Attempt); ok && a.Announce != nil {
		a.Announce(size)
	}
}

// Moved says that n more bytes of a body have been sent or received.
func Moved(ctx context.Context, n int) {
	if a, ok := ctx.Value(key{}).(*Attempt); ok && a.Moved != nil && n > 0 {
		a.Moved(n)
	}
}

// Failure returns the error of the previous attempt of the same call, or nil on
// the first. A store uses it to take a new connection or fresh credentials.
func Failure(ctx context.Context) error {
	if a, ok := ctx.Value(key{}).(*Attempt); ok {
		return a.Failure
	}
	return nil
}
