package write

import (
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Stats describes the write path at one moment.
type Stats struct {
	Last    kv.Seq
	Memory  int64
	Lag     time.Duration
	Stalls  int64
	Stalled time.Duration
}

// Stats returns the present figures.
func (w *Writer) Stats() Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := Stats{Last: w.last, Memory: w.account.Held(), Stalls: w.throttle.stalls.Load(), Stalled: time.Duration(w.throttle.stalled.Load())}
	if w.log != nil {
		s.Lag = w.log.Lag()
	} else if w.mem != nil {
		s.Lag = time.Since(w.memBegan)
	}
	return s
}
