package suite

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// A progress tells the user what is going on. It is safe for concurrent use.
type progress struct {
	w        io.Writer
	terminal bool

	mu   sync.Mutex
	last time.Time
}

func newProgress(w io.Writer) *progress {
	f, ok := w.(*os.File)
	return &progress{w: w, terminal: ok && term.IsTerminal(int(f.Fd()))}
}

// clearLine takes a terminal's cursor back over an update.
const clearLine = "\r\x1b[K"

// say prints a line that stays.
func (p *progress) say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = time.Now()
	if p.terminal {
		fmt.Fprint(p.w, clearLine)
	}
	fmt.Fprintf(p.w, format+"\n", args...)
}

// update replaces the last update on a terminal. A log gets one every five seconds.
func (p *progress) update(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch quiet := time.Since(p.last); {
	case p.terminal && quiet > 200*time.Millisecond:
		fmt.Fprintf(p.w, clearLine+format, args...)
	case quiet > 4500*time.Millisecond:
		fmt.Fprintf(p.w, format+"\n", args...)
	default:
		return
	}
	p.last = time.Now()
}
