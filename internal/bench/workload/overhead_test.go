package workload

import (
	"context"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

var rig = dataset.Shape{Records: 10_000_000, KeySize: 20, ValueSize: 400}

// nothing is a target that stores nothing. Every read is still checked, so it has to
// make up the right answer, and that counts against the harness.
type nothing struct {
	codec  *dataset.Codec
	client *client
}

func (nothing) Session() Session         { return &nothing{codec: rig.Codec()} }
func (nothing) Durable() (Ticket, error) { return 0, nil }

func (n *nothing) Get(_ context.Context, _, key []byte) ([]byte, bool, error) {
	if key[len(key)-1] != '0' {
		return nil, false, nil
	}
	row, version := rowOf(key), dataset.Loaded
	if last := n.client.recent[uint8(row)]; last.row == row {
		version = last.version
	}
	return n.codec.Value(row, version), true, nil
}

func (*nothing) Put(context.Context, []byte, []byte, bool) (Ticket, error) { return 0, nil }

func (*nothing) Scan(context.Context, []byte, func(key, value []byte) bool) error { return nil }

func startOnNothing(t testing.TB, name string) *Job {
	job, err := find(t, name).Start(nothing{}, Config{Shape: rig, Clients: 1})
	if err != nil {
		t.Fatal(err)
	}
	c := job.clients[0]
	c.session.(*nothing).client = c
	return job
}

// answerCost returns the nanoseconds that the do-nothing target needs to make up a value.
func answerCost() float64 {
	const n = 1_000_000
	codec, start := rig.Codec(), time.Now()
	for row := range dataset.Row(n) {
		codec.Value(row, dataset.Loaded)
	}
	return float64(time.Since(start)) / n
}

// BenchmarkHarness measures all that a client does for one operation: drawing the key,
// making or checking the value, reading the clock and recording the call.
func BenchmarkHarness(b *testing.B) {
	for _, name := range []string{"point-read-uniform", "point-read-skewed", "point-read-missing", "balanced", "update-heavy"} {
		b.Run(name, func(b *testing.B) {
			job := startOnNothing(b, name)
			var calls, gets int64
			for b.Loop() {
				p := harness.NewPhase(100 * time.Millisecond)
				if err := job.Drive(b.Context(), p); err != nil {
					b.Fatal(err)
				}
				calls, gets = calls+p.Count("get", "put"), gets+p.Count("get")
			}
			each := float64(b.Elapsed()) / float64(calls)
			b.ReportMetric(each, "ns/op")
			if name != "point-read-missing" {
				each -= answerCost() * float64(gets) / float64(calls)
			}
			b.ReportMetric(each, "harness-ns/op")
		})
	}
}

func TestClientAllocatesNothing(t *testing.T) {
	job := startOnNothing(t, "balanced")
	if err := job.Drive(t.Context(), harness.NewPhase(20*time.Millisecond)); err != nil {
		t.Fatal(err)
	}
	c, ctx := job.clients[0], t.Context()
	if n := testing.AllocsPerRun(100_000, func() { _ = c.mix(ctx) }); n != 0 {
		t.Errorf("%v allocations for each operation", n)
	}
}
