// Package command is what slatekv and slatebench have in common as processes.
package command

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
)

// WatchSignals returns a context that ends at the first request to stop. A second
// request kills the process.
func WatchSignals() (context.Context, context.CancelFunc) {
	signal.Ignore(syscall.SIGPIPE) // a write then fails, and the command can clean up
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// Version returns the version of the running program, as the go command recorded it.
func Version() string {
	const unknown = "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(info.Main.Version, unknown)
	}
	return unknown
}
