package failover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// Probe times single calls through a follower, and then has nodes fail under a light load.
func (f *Failover) Probe(ctx context.Context) error {
	err := f.assignAll(ctx, 0)
	for _, probe := range []func(context.Context) error{f.timeCalls, f.timeFailures} {
		if err == nil {
			err = probe(ctx)
		}
	}
	for _, c := range f.children {
		err = cmp.Or(err, f.close(ctx, c))
	}
	return err
}

func (f *Failover) addRow(label string, h *harness.Histogram) {
	f.table.Rows = append(f.table.Rows, result.Row{Label: label, Values: []float64{h.Ms(50), h.Ms(99), h.Ms(100)}})
}

func (f *Failover) timeCalls(ctx context.Context) error {
	leader, err := f.leader(ctx)
	if err != nil {
		return err
	}
	follower := f.children[(leader+1)%nodes]
	f.reset()
	for _, l := range []load{{Writers: 1}, {Readers: 1}} {
		if err := cmp.Or(f.assign(ctx, follower, l), f.pass(ctx, f.Duration/4)); err != nil {
			return err
		}
	}
	puts, gets := f.reset()
	f.addRow("one client's put through a follower", puts)
	f.addRow("one client's get through a follower", gets)
	f.notes = append(f.notes, fmt.Sprintf("Through a follower, one client's median put takes %.1f ms, and its get %.2f ms.", puts.Ms(50), gets.Ms(50)))
	return f.assignAll(ctx, light*nodes)
}

// A failure strikes the writer, and says how to bring it back.
type failure struct {
	name   string
	strike func(ctx context.Context, leader int) (mend func() error, err error)
}

// timeFailures gives the longest that a write to one of the other nodes takes, over a
// round of each failure for every 10 seconds of the duration.
func (f *Failover) timeFailures(ctx context.Context) error {
	restart := func(ctx context.Context, i int) func() error {
		return func() error { return f.start(ctx, i, load{Writers: light}) }
	}
	failures := []failure{
		{"killed", func(ctx context.Context, i int) (func() error, error) {
			f.kill(f.children[i])
			return restart(ctx, i), nil
		}},
		{"restarted", func(ctx context.Context, i int) (func() error, error) {
			return restart(ctx, i), f.close(ctx, f.children[i])
		}},
	}
	if freezeSignal != nil {
		failures = append(failures, failure{"frozen", func(_ context.Context, i int) (func() error, error) {
			process := f.children[i].cmd.Process
			return func() error { return process.Signal(thawSignal) }, process.Signal(freezeSignal)
		}})
	}
	rounds := 1 + int(f.Duration/(10*time.Second))
	for _, each := range failures {
		var pauses harness.Histogram
		for range rounds {
			f.host.Say("the writer is " + each.name)
			pause, err := f.suffer(ctx, each)
			if err != nil {
				return err
			}
			pauses.Record(pause, 1)
		}
		f.addRow("the slowest put when the writer is "+each.name, &pauses)
		f.notes = append(f.notes, fmt.Sprintf("When the writer is %s, writes pause for up to %.2f s.", each.name, pauses.Ms(100)/1000))
	}
	return nil
}

func (f *Failover) suffer(ctx context.Context, what failure) (time.Duration, error) {
	leader, err := f.leader(ctx)
	if err = cmp.Or(err, f.pass(ctx, time.Second/2)); err != nil {
		return 0, err
	}
	f.reset()
	mend, err := what.strike(ctx, leader)
	if err != nil {
		return 0, err
	}
	// A node takes a new load only once each of its calls has returned.
	for _, writers := range []int{light + 1, light} {
		for i, c := range f.children {
			if i != leader {
				err = cmp.Or(err, f.assign(ctx, c, load{Writers: writers}))
			}
		}
	}
	puts, _ := f.reset()
	return time.Duration(puts.Ms(100) * float64(time.Millisecond)), cmp.Or(err, mend(), f.pass(ctx, time.Second/2))
}

// close has a node finish its calls and leave.
func (f *Failover) close(ctx context.Context, c *child) error {
	_ = c.input.Close() // if it has gone, await says why
	return f.await(ctx, "a node to close", func() bool {
		select {
		case <-c.exited:
			return true
		default:
			return false
		}
	})
}
