package tool

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"
)

// closeGrace is how long an interrupted command may take to close its database.
const closeGrace = 20 * time.Second

var (
	errClosedPipe = errors.New("the output was closed")
	errAbandoned  = errors.New("abandoned")
)

// withGrace returns the context for winding up, which outlasts ctx by closeGrace.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() { time.AfterFunc(closeGrace, cancel) })
	return late, func() { unwatch(); cancel() }
}

// An interruptible is a file whose calls return when ctx ends, even if the other
// side of a pipe is stuck. Nothing can recall such a call, so it is left to end with
// the process, and its buffer must not be used again.
type interruptible struct {
	ctx  context.Context
	file *os.File
}

func (f interruptible) Read(p []byte) (int, error) {
	return await(f.ctx, nil, func() (int, error) { return f.file.Read(p) })
}

func (f interruptible) Write(p []byte) (int, error) {
	n, err := await(f.ctx, nil, func() (int, error) { return f.file.Write(p) })
	if errors.Is(err, syscall.EPIPE) {
		err = errClosedPipe
	}
	return n, err
}

// await returns the result of call. It gives that up when ctx ends or, with
// errAbandoned, when abandon is closed.
func await[T any](ctx context.Context, abandon <-chan struct{}, call func() (T, error)) (T, error) {
	var result, none T
	if ctx.Err() != nil {
		return none, ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-abandon:
		return none, errAbandoned
	}
}
