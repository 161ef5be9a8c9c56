package service

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// The ledger's calls.
const (
	OpDeposit = "deposit" // one deposit, from when it was due until it is durable
	opWrite   = "write"   // a batch of them, until it is applied in memory
)

const (
	depositSize = 16 // an account's number and an amount
	// Commits take turns, so more writers than this would only queue.
	ledgerWriters = 2
	fullLoad      = -1
)

// A Ledger adds to accounts with merges. The database's operator must sum int64s.
type Ledger struct {
	host   Host
	config Config

	applied, durable atomic.Int64  // deposits
	sum, digest      atomic.Uint64 // of their amounts, and of each amount times its account's weight
	seeds            atomic.Uint64

	backlog  result.Table
	catchUp  time.Duration // of flushing and compaction, after the measured phase
	probes   int64         // the deposits of 1 to the probe's own account
	waitRows []result.Row
}

// NewLedger returns the workload.
func NewLedger(h Host, c Config) *Ledger { return &Ledger{host: h, config: c} }

// weight makes the digest depend on which account an amount went to.
func weight(account uint64) uint64 { return account*account*0x9e3779b97f4a7c15 + account }

func (l *Ledger) rate() float64 { return cmp.Or(l.config.Rate, fullLoad) }

// Warm deposits for the length of the phase.
func (l *Ledger) Warm(ctx context.Context, p *harness.Phase) error { return l.load(ctx, p, l.rate()) }

// Measure deposits for the length of the phase, and notes the backlog each second.
func (l *Ledger) Measure(ctx context.Context, p *harness.Phase) error {
	l.backlog = result.Table{
		Title: "Backlog at each stage", Heading: "second", Timeline: true,
		Columns: []string{"durable deposits", "deposits not yet durable", "MiB not yet in tables", "MiB to compact"},
	}
	return together(ctx, func(ctx context.Context) error { return l.load(ctx, p, l.rate()) }, func(ctx context.Context) error {
		before := l.durable.Load()
		for at := time.Second; at <= p.Length() && p.SleepUntil(ctx, at) == nil; at += time.Second {
			stats, durable := l.host.DB().Stats(), l.durable.Load()
			l.backlog.Rows = append(l.backlog.Rows, result.Row{Label: strconv.Itoa(int(at.Seconds())), Values: []float64{
				float64(durable - before), float64(l.applied.Load() - durable), float64(stats.Memory) / (1 << 20), float64(stats.CompactionDebt) / (1 << 20),
			}})
			before = durable
		}
		return nil
	})
}

var errOver = errors.New("the phase is over")

// load deposits at a rate for the length of the phase, and waits until all is durable.
func (l *Ledger) load(ctx context.Context, p *harness.Phase, rate float64) error {
	return confirming(ctx, l.host.DB(), func(ctx context.Context, c confirmer) error {
		if rate == fullLoad {
			return p.Run(ctx, ledgerWriters, func(ctx context.Context, _ int) error {
				t := l.newDepositor(p, c)
				for now := p.Now(); p.Running(now); now = p.Now() {
					if err := t.deposit(ctx, l.config.Batch, now); err != nil {
						return err
					}
				}
				return nil
			})
		}
		if rate > 0 {
			t, s := l.newDepositor(p, c), newSchedule(p, rate, p.Length())
			err := s.run(ctx, l.config.Batch, func(first, end int64) error {
				if first > 0 && end < s.count && !p.Running(p.Now()) {
					return errOver
				}
				return t.deposit(ctx, end-first, s.due(first))
			})
			if err != nil && !errors.Is(err, errOver) {
				return err
			}
		}
		return p.SleepUntil(ctx, p.Length())
	})
}

// A depositor is one goroutine's means of depositing.
type depositor struct {
	*Ledger
	phase     *harness.Phase
	confirmer confirmer
	random    *rand.PCG
	batch     db.Batch
}

func (l *Ledger) newDepositor(p *harness.Phase, c confirmer) *depositor {
	return &depositor{Ledger: l, phase: p, confirmer: c, random: rand.NewPCG(l.seeds.Add(1), 0x5eed)}
}

// deposit writes one batch of n deposits, of which the first was due at a time.
func (t *depositor) deposit(ctx context.Context, n int64, due time.Duration) error {
	var key, operand [8]byte
	var sum, digest uint64
	t.batch.Reset()
	for range n {
		account, amount := uint64(dataset.Uniform(t.random, t.config.Accounts)), t.random.Uint64()%1024+1
		binary.BigEndian.PutUint64(key[:], account)
		binary.BigEndian.PutUint64(operand[:], amount)
		t.batch.Merge(key[:], operand[:])
		sum, digest = sum+amount, digest+amount*weight(account)
	}
	began := t.phase.Now()
	seq, err := t.host.DB().Write(ctx, &t.batch, noWait)
	if err != nil {
		return err
	}
	now := t.phase.Now()
	t.phase.Op(opWrite).Record(now, now-began, 1, n*depositSize)
	t.applied.Add(n)
	t.sum.Add(sum)
	t.digest.Add(digest)
	return t.confirmer.after(ctx, seq, func() {
		now := t.phase.Now()
		t.phase.Op(OpDeposit).Record(now, now-due, n, n*depositSize)
		t.durable.Add(n)
	})
}

// probeKey sorts after every account.
var probeKey = slices.Repeat([]byte{0xff}, 8)

// Audit sums the balances.
func (l *Ledger) Audit(ctx context.Context) (accounts int64, detail string, err error) {
	var sum, digest uint64
	for row, err := range l.host.DB().Scan(ctx, db.Range{End: probeKey}, &db.ScanOptions{Borrow: true}) {
		if err != nil {
			return accounts, "", err
		}
		balance, err := db.DecodeInt64(row.Value)
		if err != nil || len(row.Key) != 8 {
			return accounts, "", harness.Wrong("the ledger holds %.24x = %.24x, which is no account", row.Key, row.Value)
		}
		accounts, sum, digest = accounts+1, sum+uint64(balance), digest+uint64(balance)*weight(binary.BigEndian.Uint64(row.Key))
	}
	if want := l.sum.Load(); sum != want {
		return accounts, "", harness.Wrong("the balances sum to %d, but %d was deposited", sum, want)
	} else if digest != l.digest.Load() {
		return accounts, "", harness.Wrong("the balances have the right sum, but money is in the wrong accounts")
	}
	if l.probes > 0 {
		err = l.checkProbes(ctx, l.host.DB())
	}
	return accounts, fmt.Sprintf("the balances of %s accounts match all %s deposits", humanize.Comma(accounts), humanize.Comma(l.applied.Load())), err
}

// Report adds the ledger's tables.
func (l *Ledger) Report(run *result.Run) {
	rate := result.Table{
		Title: "Deposits", Heading: "deposits", Columns: []string{"a second"},
		Note: published + "The second rate also counts the time that flushing and compaction then needed to catch up.",
		Rows: []result.Row{{Label: "durable", Values: []float64{run.PerSecond}, Published: "5.70 million on 8 vCPUs; 3.09 million with WebAssembly"}},
	}
	if l.catchUp > 0 {
		rate.Rows = append(rate.Rows, result.Row{Label: "durable and compacted", Values: []float64{run.PerSecond * run.Seconds / (run.Seconds + l.catchUp.Seconds())}})
	}
	addTables(run, rate, l.waitTable(), l.backlog)
}

// addTables leaves out the tables that a short or interrupted run did not fill.
func addTables(run *result.Run, tables ...result.Table) {
	run.Tables = append(run.Tables, slices.DeleteFunc(tables, func(t result.Table) bool { return len(t.Rows) == 0 })...)
}
