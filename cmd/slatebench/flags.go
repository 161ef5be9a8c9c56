package main

import (
	"fmt"
	"reflect"
	"time"

	"github.com/spf13/pflag"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/suite"
	"github.com/slatekv/slatekv/internal/tool/settings"
)

// presets give flags other defaults.
var presets = map[string]map[string]string{
	// The configuration of SlateDB's published benchmark.
	"slatedb": {"records": "300000000", "ram": "12GiB", "disk": "0", "clients": "64", "warmup": "5m", "duration": "15m"},
}

// runFlags are the flags of the run command.
type runFlags struct {
	set    *pflag.FlagSet
	config suite.Config

	ram, disk                   settings.Size
	reads                       float64
	wasm, noUpkeep, tables      bool
	out, cacheDir, file, preset string
}

func addRunFlags(set *pflag.FlagSet) *runFlags {
	f := &runFlags{set: set, ram: 640 << 20, disk: 8 << 30}
	c := &f.config
	set.SortFlags = false
	set.Var((*settings.Path)(&c.Store), "store", "the `URL` below which to work (default: a temporary folder)")
	set.Var((*settings.Path)(&f.out), "out", "write JSON, CSV and an HTML page to this `folder`")
	set.BoolVar(&f.tables, "tables", false, "print every table, and not just the rate, latency, bill and verdict")
	set.StringVar(&f.preset, "preset", "", "take defaults from a published configuration: slatedb")

	set.Int64Var(&c.Shape.Records, "records", 1_000_000, "rows in the data set")
	set.IntVar(&c.Shape.KeySize, "key-size", 20, "`bytes` in a key")
	set.IntVar(&c.Shape.ValueSize, "value-size", 400, "`bytes` in a value")
	set.Float64Var(&c.Shape.Compressibility, "compressibility", 0, "the `share` of each value that is zeros, from 0 to 1")
	set.BoolVar(&c.Keep, "keep", false, "keep the data set in the store for later runs, or use the one kept there")

	set.IntVar(&c.Clients, "clients", 64, "concurrent clients of a key-value workload")
	set.Float64Var(&c.Rate, "rate", 0, "run an open loop at this many `operations` a second")
	set.Float64Var(&f.reads, "reads", 0, "the `share` of gets in read-heavy, balanced and update-heavy, in place of their own")
	set.DurationVar(&c.Earlier, "earlier", 0, "first run a read-only workload this long on another handle, to measure a warm start")
	set.DurationVar(&c.Warmup, "warmup", 10*time.Second, "how long to run before measuring")
	set.DurationVar(&c.Duration, "duration", 30*time.Second, "how long to measure")
	set.DurationVar(&c.Settle, "settle", time.Minute, "the longest that an application pattern waits for dead rows to leave the store")
	set.DurationVar(&c.AuditTime, "audit-time", 5*time.Second, "about how long the audit of a key-value workload may read")
	set.BoolVar(&c.WAL, "wal", false, "keep the WAL on in sustained-ingest")
	set.BoolVar(&f.wasm, "wasm", false, "run ledger-deposit with a WebAssembly operator")
	set.Int64Var(&c.Accounts, "accounts", 1_000_000, "accounts in ledger-deposit")
	set.Int64Var(&c.Batch, "batch", 1000, "the most deposits in one write of ledger-deposit")

	set.Var(&f.ram, "ram", "memory for all caches together")
	set.Var(&f.disk, "disk", "the cache's disk tier, for a remote store; 0 is RAM only")
	set.Var((*settings.Path)(&f.cacheDir), "cache-dir", "keep the disk tier in this `folder` (default: a temporary one for each workload)")
	set.BoolVar(&c.Preload, "preload", false, "fill the disk tier before the warm-up")
	set.BoolVar(&f.noUpkeep, "no-upkeep", false, "leave compaction and GC to a standalone compactor")
	set.StringVar(&f.file, "config", "", "read the engine's other options from this TOML `file` (default: $SLATEKV_CONFIG)")
	set.Var((*settings.Path)(&c.CPUProfile), "cpuprofile", "write a CPU profile of the measured phase to this `file`")
	return f
}

// resolve returns the configuration. A flag outranks the preset, which outranks the
// settings file and environment, which outrank the flags' defaults.
func (f *runFlags) resolve() (suite.Config, error) {
	preset, ok := presets[f.preset]
	if !ok && f.preset != "" {
		return suite.Config{}, fmt.Errorf("there is no preset %q; the only one is slatedb", f.preset)
	}
	for name, value := range preset {
		if !f.set.Changed(name) {
			if err := f.set.Set(name, value); err != nil {
				return suite.Config{}, err
			}
		}
	}
	loaded, err := settings.Load(f.file)
	if err != nil {
		return suite.Config{}, err
	}
	o, err := loaded.DB()
	if err != nil {
		return suite.Config{}, err
	}
	if f.set.Changed("ram") || o.CacheRAM == 0 {
		o.CacheRAM = int64(f.ram)
	}
	if f.set.Changed("disk") || o.CacheDisk == 0 {
		o.CacheDisk = int64(f.disk)
	}
	if f.set.Changed("cache-dir") || o.CacheDisk == 0 {
		o.CacheDir = f.cacheDir
	}
	if f.set.Changed("no-upkeep") {
		o.NoUpkeep = f.noUpkeep
	}
	f.ram, f.disk, f.noUpkeep = settings.Size(o.CacheRAM), settings.Size(o.CacheDisk), o.NoUpkeep

	c := f.config
	if f.set.Changed("reads") {
		c.Reads = &f.reads
	}
	c.Options, c.Settings = *o, append(f.recorded(), recordedOptions(o)...)
	return c, nil
}

// recorded returns the flags that bear on a result. The suite adds the store's URL, in
// a form that holds no credentials.
func (f *runFlags) recorded() (all []result.Setting) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		switch flag.Name {
		case "store", "out", "tables", "cache-dir", "config", "cpuprofile", "help":
		case "reads", "preset":
			if flag.Changed {
				all = append(all, result.Setting{Name: flag.Name, Value: flag.Value.String()})
			}
		default:
			all = append(all, result.Setting{Name: flag.Name, Value: flag.Value.String()})
		}
	})
	return all
}

// recordedOptions returns the engine's options that are set, have no flag and are not
// ignored. Only numbers and switches are shown, so no key or URL can reach a report.
func recordedOptions(o *db.Options) (all []result.Setting) {
	for field, value := range reflect.ValueOf(*o).Fields() {
		switch field.Name {
		case "CacheRAM", "CacheDisk", "CacheDir", "NoUpkeep", "Logger", "DefaultTTL", "MergeOperator":
			continue
		}
		if value.IsZero() {
			continue
		}
		shown := "set"
		if value.CanInt() || value.CanUint() || value.CanFloat() || value.Kind() == reflect.Bool {
			shown = fmt.Sprint(value)
		}
		all = append(all, result.Setting{Name: field.Name, Value: shown})
	}
	return all
}
