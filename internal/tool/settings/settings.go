// Package settings reads the options of the commands from a TOML file and from
// SLATEKV_* environment variables, which win.
package settings

import (
	"errors"
	"flag"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
)

// Settings are what a file and the environment asked for. The zero value is the
// defaults. The engine checks the ranges of values when it is given them.
type Settings struct {
	// KeyFile is the path of the encryption keys. DB and Compactor read it.
	KeyFile string

	db        db.Options
	compactor compactor.Options
	logLevel  slog.Level
	logJSON   bool
}

// DB returns the options of a writer or a reader, for the caller to amend.
func (s *Settings) DB() (o *db.Options, err error) {
	o = new(s.db)
	o.Logger = s.logger()
	if o.Keyring, err = readKeyring(s.KeyFile); err != nil {
		return nil, err
	}
	return o, nil
}

// Compactor returns the options of a standalone compactor, for the caller to amend.
func (s *Settings) Compactor() (*compactor.Options, error) {
	shared, err := s.DB()
	if err != nil {
		return nil, err
	}
	o := s.compactor
	o.MergeOperator, o.PrefixExtractor = shared.MergeOperator, shared.PrefixExtractor
	o.Keyring, o.Logger = shared.Keyring, shared.Logger
	return &o, nil
}

func (s *Settings) logger() *slog.Logger {
	o := &slog.HandlerOptions{Level: s.logLevel}
	if s.logJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, o))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, o))
}

// keys binds every setting to its place in s. A flag's usage says what it accepts.
func (s *Settings) keys() *flag.FlagSet {
	const (
		size     = "a size such as 640MiB"
		duration = "a duration such as 10s or 1h30m"
		boolean  = "true or false"
		path     = "a path, which may start with ~/ but not with a variable or another ~"
		whole    = "a whole number"
	)
	k := flag.NewFlagSet("settings", flag.ContinueOnError)
	k.Uint64Var(&s.db.Generation, "generation", 0, whole)

	k.Var((*Size)(&s.db.Memory), "memory", size)
	k.Var((*Size)(&s.db.CacheRAM), "cache_ram", size)
	k.Var((*Path)(&s.db.CacheDir), "cache_dir", path)
	k.Var((*Size)(&s.db.CacheDisk), "cache_disk", size)
	k.Var((*Size)(&s.db.MemtableSize), "memtable_size", size)
	k.Func("block_size", size, s.setBlockSize)
	k.BoolVar(&s.db.NoCompression, "no_compression", false, boolean)

	k.DurationVar(&s.db.FlushInterval, "flush_interval", 0, duration)
	k.Float64Var(&s.db.MaxPutsPerSecond, "max_puts_per_second", 0, "a number")
	k.BoolVar(&s.db.NoWAL, "no_wal", false, boolean)
	k.Var((*Path)(&s.db.WALStore), "wal_store", "a URL, or "+path)
	k.DurationVar(&s.db.Retention, "retention", 0, duration)
	k.DurationVar(&s.db.EraseWithin, "erase_within", 0, duration)

	k.DurationVar(&s.db.DefaultTTL, "default_ttl", 0, duration)
	k.Func("merge_operator", "int64-add or append", s.setOperator)
	k.Func("prefix_extractor", "fixed:LENGTH or delimited:BYTE, such as fixed:8 or delimited:/", s.setExtractor)
	k.BoolVar(&s.db.ResetSettings, "reset_settings", false, boolean)
	k.BoolVar(&s.db.ResetTime, "reset_time", false, boolean)
	k.Var((*Path)(&s.KeyFile), "key_file", path)

	k.BoolVar(&s.db.NoUpkeep, "no_upkeep", false, boolean)
	k.BoolVar(&s.db.NoPin, "no_pin", false, boolean)
	k.DurationVar(&s.db.PollInterval, "poll_interval", 0, duration)
	k.DurationVar(&s.db.MaxStaleness, "max_staleness", 0, duration)
	k.DurationVar(&s.db.Lease, "lease", 0, duration)

	k.IntVar(&s.compactor.Jobs, "compactor_jobs", 0, whole)
	k.DurationVar(&s.compactor.PollInterval, "compactor_poll_interval", 0, duration)
	k.DurationVar(&s.compactor.Lease, "compactor_lease", 0, duration)

	k.TextVar(&s.logLevel, "log_level", slog.LevelInfo, "debug, info, warn or error")
	k.Func("log_format", "text or json", s.setLogFormat)
	return k
}

// errValue is reported as the setting's usage.
var errValue = errors.New("not a value of this setting")

func (s *Settings) setBlockSize(text string) error {
	var size Size
	err := size.Set(text)
	s.db.BlockSize = int(min(size, 1<<30))
	return err
}

func (s *Settings) setOperator(name string) error {
	for _, operator := range []db.MergeOperator{db.Int64Add(), db.Append()} {
		if operator.Name() == name || operator.Name() == "slatekv."+name { // as info shows it, or for short
			s.db.MergeOperator = operator
			return nil
		}
	}
	return errValue
}

func (s *Settings) setExtractor(text string) error {
	kind, argument, _ := strings.Cut(text, ":")
	length, _ := strconv.Atoi(argument)
	switch {
	case kind == "fixed" && 0 < length && length <= db.MaxKeySize:
		s.db.PrefixExtractor = db.FixedPrefix(length)
	case kind == "delimited" && len(argument) == 1:
		s.db.PrefixExtractor = db.DelimitedPrefix(argument[0])
	default:
		return errValue
	}
	return nil
}

func (s *Settings) setLogFormat(format string) error {
	s.logJSON = format == "json"
	if !s.logJSON && format != "text" {
		return errValue
	}
	return nil
}
