package contract

import (
	"os/signal"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestFullDiskFailsNoCall(t *testing.T) {
	signal.Ignore(syscall.SIGXFSZ)
	defer signal.Reset(syscall.SIGXFSZ)
	Story(t, func(w *World) {
		d, want := w.Open(db.Options{CacheRAM: 1, CacheDir: w.TempDir()}), Numbered(1000, "v", 400)
		// A limit on the size of this process's files makes the cache's writes fail.
		var usual syscall.Rlimit
		w.OK(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
		w.OK(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 100 << 10, Max: usual.Max}))
		defer func() { w.OK(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()

		d.MustLoad(want)
		d.MustCompact(full)
		w.Holds(d, want)
		w.Expect(d.Stats().Cache.DiskErrors > 0, "no write of the cache failed")
	})
}
