package tool

import (
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const redraw = 100 * time.Millisecond

// A console is standard error. On a terminal it also shows a line of progress,
// which makes way for whatever is written.
type console struct {
	file     *os.File
	terminal bool

	mu  sync.Mutex
	bar *progressbar.ProgressBar
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func newConsole(f *os.File) *console { return &console{file: f, terminal: isTerminal(f)} }

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
	}
	return c.file.Write(p)
}

// progress shows that done bytes of total, which is zero if unknown, are behind us.
// A failure to draw is no failure of the work.
func (c *console) progress(what string, done, total int64) {
	if !c.terminal {
		return
	}
	if total < done || total == 0 {
		total = -1
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar == nil {
		c.bar = c.newBar(what, total, progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount())
	} else if total > 0 && total != c.bar.GetMax64() {
		c.bar.ChangeMax64(total)
	}
	_ = c.bar.Set64(done)
}

// busy runs work that cannot say how far it has come, and shows that it is alive.
func (c *console) busy(what string, work func() error) error {
	if !c.terminal {
		return work()
	}
	done := make(chan error)
	go func() { done <- work() }()
	bar := c.newBar(what, -1)
	for ticks := time.Tick(redraw); ; {
		select {
		case <-ticks:
			_ = bar.RenderBlank()
		case err := <-done:
			_ = bar.Clear()
			return err
		}
	}
}

func (c *console) newBar(what string, total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(c.file), progressbar.OptionSetDescription(what), progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(redraw), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionClearOnFinish())...)
}

func (c *console) endProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}
