package suite

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/workload"
)

// Limits on a Config. Each is far past any sensible run.
const (
	maxRecords  = 1 << 40
	maxAccounts = 100_000_000
	maxBatch    = 1_000_000
	maxBuffers  = 4 << 30 // the keys and values that all clients hold at once
	maxPhase    = 24 * time.Hour
)

// A Config is what the flags of `slatebench run` say, and its errors name them.
type Config struct {
	workload.Config
	Accounts int64 // of the ledger
	Batch    int64 // the most deposits in one of its writes

	Store            string // a URL; empty for a temporary folder
	Keep             bool   // leave the data set in the store, or use the one that is there
	Warmup, Duration time.Duration
	Earlier          time.Duration // how long another handle runs the workload first, and then closes
	AuditTime        time.Duration
	Settle           time.Duration // the longest wait for upkeep after an application pattern

	// Options are the engine's. With CacheDisk and no CacheDir, the disk tier is in a
	// temporary folder. A local store never has one.
	Options db.Options
	Preload bool // fill the disk tier before the warm-up
	WAL     bool // keep the WAL on for an ingest

	NodeCommand []string // starts a node of the failover workload

	CPUProfile string           // the file for a profile of the measured phase
	Settings   []result.Setting // to record with each result
}

// Check refuses a configuration that cannot run these workloads.
func (c *Config) Check(workloads []Workload) error {
	s := c.Shape
	shareable := !strings.HasPrefix(c.Store, "mem:") && c.Options.Keyring == nil && c.Options.WALStore == ""
	for _, rule := range []struct {
		holds bool
		text  string
	}{
		{s.Records > 0 && s.Records <= maxRecords, fmt.Sprintf("--records must be from 1 to %d", int64(maxRecords))},
		{s.KeySize >= dataset.MinKeySize && s.KeySize <= db.MaxKeySize, fmt.Sprintf("--key-size must be from %d to %d", dataset.MinKeySize, db.MaxKeySize)},
		{s.ValueSize >= dataset.MinValueSize && s.ValueSize <= maxValue, fmt.Sprintf("--value-size must be from %d to %d", dataset.MinValueSize, maxValue)},
		{s.Compressibility >= 0 && s.Compressibility <= 1, "--compressibility must be from 0 to 1"},
		{c.Clients > 0 && c.Clients <= workload.MaxClients, fmt.Sprintf("--clients must be from 1 to %d", workload.MaxClients)},
		{4*s.RowSize()*int64(c.Clients) <= maxBuffers, "--clients times the size of a row must not pass 1 GiB"},
		{c.Reads == nil || *c.Reads >= 0 && *c.Reads <= 1, "--reads must be from 0 to 1"},
		{c.Rate == 0 || c.Rate >= 0.001 && c.Rate <= math.MaxInt32, "--rate must be 0, for a closed loop, or from 0.001 to two billion"},
		{c.Accounts >= 2 && c.Accounts <= maxAccounts, fmt.Sprintf("--accounts must be from 2 to %d", maxAccounts)},
		{c.Batch >= 1 && c.Batch <= maxBatch, fmt.Sprintf("--batch must be from 1 to %d", maxBatch)},
		{c.Warmup >= 0 && c.Warmup <= maxPhase, "--warmup must be from 0 to 24h"},
		{c.Earlier >= 0 && c.Earlier <= maxPhase, "--earlier must be from 0 to 24h"},
		{c.Earlier == 0 || !slices.ContainsFunc(workloads, func(w Workload) bool { return !w.readsOnly }), "--earlier takes only the point-read workloads and range-scan"},
		{c.Duration >= time.Millisecond && c.Duration <= maxPhase, "--duration must be from 1ms to 24h"},
		{c.AuditTime >= 0, "--audit-time must not be negative"},
		{c.Settle >= 0, "--settle must not be negative"},
		{c.Options.CacheRAM > 0, "--ram must be more than 0"},
		{c.Options.CacheDir == "" || c.Options.CacheDisk > 0, "--cache-dir needs a disk tier, but --disk is 0"},
		{!c.Keep || c.Store != "", "--keep needs --store, because a temporary folder is always removed"},
		{shareable || !slices.ContainsFunc(workloads, func(w Workload) bool { return w.apart }), "failover runs other processes, so it takes no mem:// store, keys or separate WAL store"},
		{c.CPUProfile == "" || len(workloads) == 1, "--cpuprofile takes one workload at a time"},
	} {
		if !rule.holds {
			return errors.New(rule.text)
		}
	}
	return nil
}

// maxValue lets a transaction's five puts fit in one batch.
const maxValue = min(db.MaxValueSize, db.MaxBatchSize/8)

// engine returns the options for one of the benchmark's databases. It leaves out the
// settings that would change its answers, or that concern an existing database.
func (c *Config) engine() db.Options {
	o := c.Options
	o.MustExist, o.DefaultTTL, o.MergeOperator, o.CompactionFilter = false, 0, nil, nil
	o.Retention = cmp.Or(o.Retention, -1) // no history, unless the settings ask for it
	return o
}

// withoutWAL returns o for bulk writes.
func withoutWAL(o db.Options) db.Options {
	o.NoWAL, o.WALStore = true, ""
	return o
}

// withoutDisk returns o with no disk tier, so that what it reads comes from the store.
func withoutDisk(o db.Options) db.Options {
	o.CacheDir, o.CacheDisk = "", 0
	return o
}
