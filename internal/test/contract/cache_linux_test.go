package contract

import (
	"os/signal"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/db"
)

func TestFullDiskFailsNoCall(t *testing.T) {
	signal.Ignore(syscall.SIGXFSZ)
	defer signal.Reset(syscall.SIGXFSZ)
	story(t, func(w *world) {
		d, want := w.open(db.Options{CacheRAM: 1, CacheDir: w.TempDir()}), numbered(1000, "v", 400)
		// A limit on the size of this process's files makes the cache's writes fail.
		var usual syscall.Rlimit
		w.ok(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		w.ok(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100 << 10, Max: usual.Max}))
		defer func() { w.ok(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()

		d.load(want)
		d.compact(full)
		w.holds(d, want)
		w.expect(d.Stats().Cache.DiskErrors > 0, "no write of the cache failed")
	})
}
