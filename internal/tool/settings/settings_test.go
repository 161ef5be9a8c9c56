package settings

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
)

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, path string) (*db.Options, *compactor.Options) {
	t.Helper()
	s, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	o, err := s.DB()
	c, err2 := s.Compactor()
	if err != nil || err2 != nil {
		t.Fatal(err, err2)
	}
	return o, c
}

func wantInvalid(t *testing.T, err error, text string) {
	t.Helper()
	if !errors.Is(err, db.ErrInvalid) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want ErrInvalid with %q", err, text)
	}
}

// asEditorsSaveIt returns text as it is, with a BOM and CRLF, and in UTF-16.
func asEditorsSaveIt(text string) []string {
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	return []string{text, "\uFEFF" + windows, wide}
}

const everything = `generation = 7
memory = "640MiB"
cache_ram = "1.5 GB"
cache_dir = "cache"
cache_disk = 1_000_000
memtable_size = "8MiB"
block_size = "16KiB"
no_compression = true
flush_interval = "10ms"
max_puts_per_second = 0.5
no_wal = true
wal_store = "mem://wal"
retention = "-1s"
erase_within = "1h"
default_ttl = "1h30m"
merge_operator = "int64-add"
prefix_extractor = "delimited::"
reset_settings = true
no_upkeep = true
no_pin = true
poll_interval = "3s"
lease = "4m"
compactor_jobs = 5
compactor_poll_interval = "6s"
compactor_lease = "7s"
log_level = "warn"
log_format = "json"
`

func wantEverything(t *testing.T, path string) {
	t.Helper()
	o, c := load(t, path)
	want := db.Options{
		Generation: 7, Memory: 640 << 20, CacheRAM: 1_500_000_000, CacheDir: "cache", CacheDisk: 1e6,
		MemtableSize: 8 << 20, BlockSize: 16 << 10, NoCompression: true, FlushInterval: 10 * time.Millisecond,
		MaxPutsPerSecond: 0.5, NoWAL: true, WALStore: "mem://wal", Retention: -time.Second, EraseWithin: time.Hour, DefaultTTL: 90 * time.Minute,
		MergeOperator: db.Int64Add(), PrefixExtractor: db.DelimitedPrefix(':'), ResetSettings: true, NoUpkeep: true, NoPin: true,
		PollInterval: 3 * time.Second, Lease: 4 * time.Minute, Logger: o.Logger,
	}
	if !reflect.DeepEqual(*o, want) {
		t.Errorf("got %+v", *o)
	}
	if !reflect.DeepEqual(*c, compactor.Options{
		Jobs: 5, PollInterval: 6 * time.Second, Lease: 7 * time.Second,
		MergeOperator: want.MergeOperator, PrefixExtractor: want.PrefixExtractor, Logger: c.Logger,
	}) {
		t.Errorf("got %+v", *c)
	}
	h, isJSON := c.Logger.Handler().(*slog.JSONHandler)
	if !isJSON || h.Enabled(t.Context(), slog.LevelInfo) || !h.Enabled(t.Context(), slog.LevelWarn) {
		t.Error("the logger is not JSON at warn")
	}
}

func TestEverySettingReachesItsOption(t *testing.T) {
	for _, text := range asEditorsSaveIt(everything) {
		wantEverything(t, file(t, text))
	}
	for line := range strings.Lines(everything) {
		key, value, _ := strings.Cut(line, " = ")
		t.Setenv(envPrefix+strings.ToUpper(key), strings.ReplaceAll(strings.Trim(value, "\"\n"), "_", ""))
	}
	wantEverything(t, "")
}

func TestNoSettingsAreTheDefaults(t *testing.T) {
	if o, _ := load(t, ""); !reflect.DeepEqual(*o, db.Options{Logger: o.Logger}) {
		t.Errorf("got %+v", *o)
	}
}

func TestTheEnvironmentWinsUnlessItIsEmpty(t *testing.T) {
	t.Setenv("SLATEKV_CONFIG", file(t, "memory = 1\ncache_ram = 2\nno_wal = true"))
	t.Setenv("SLATEKV_MEMORY", "1KiB")
	t.Setenv("SLATEKV_CACHE_RAM", "")
	t.Setenv("SLATEKV_NO_WAL", "false")
	if o, _ := load(t, ""); o.Memory != 1024 || o.CacheRAM != 2 || o.NoWAL {
		t.Errorf("got %+v", *o)
	}
	if o, _ := load(t, file(t, "cache_ram = 3")); o.CacheRAM != 3 {
		t.Error("SLATEKV_CONFIG won over the path")
	}
}

func TestAMistakeInTheFileIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		`memroy = "1MiB"`:              `unknown key "memroy"`,
		"[compactor]\njobs = 2":        `unknown key "compactor"`,
		`lease = 10`:                   "lease must be a duration",
		`memory = "1,5GiB"`:            "memory must be a size",
		`memory = -1`:                  "memory must be a size",
		`memory = "9EiB"`:              "memory must be a size",
		`cache_dir = ["a"]`:            "cache_dir must be a path",
		`merge_operator = "max"`:       `int64-add or append, not "max"`,
		`prefix_extractor = "fixed:0"`: "prefix_extractor must be",
		`log_format = "xml"`:           "text or json",
		"\nmemory = 640MiB":            "line 2",
		strings.Repeat("#", 100<<10):   "larger than 64 KiB",
	} {
		_, err := Load(file(t, text))
		wantInvalid(t, err, want)
	}
	_, err := Load(filepath.Join(t.TempDir(), "absent.toml"))
	wantInvalid(t, err, "absent.toml")
}

func TestAnUnknownVariableIsNamedButNotShown(t *testing.T) {
	for _, name := range []string{"REQUIRE_SERVERS", "TEST_URL", "PORT", "COMPACTOR_SERVICE_HOST", "COMPACTOR_PORT_9090_TCP_ADDR"} {
		t.Setenv(envPrefix+name, "1")
	}
	load(t, "")
	t.Setenv("SLATEKV_KEY", "hunter2")
	_, err := Load("")
	wantInvalid(t, err, "unknown variable SLATEKV_KEY;")
	if strings.Contains(err.Error(), "hunter2") {
		t.Error(err)
	}
}

var (
	oldKey, newKey = bytes.Repeat([]byte{0xab}, 32), bytes.Repeat([]byte{0xcd}, 32)
	oldHex, new64  = hex.EncodeToString(oldKey), base64.StdEncoding.EncodeToString(newKey)
)

func TestAKeyFileHoldsABareKeyOrAKeyring(t *testing.T) {
	for text, want := range map[string]db.Keyring{
		oldHex + "\n": {Current: "default", Keys: map[db.KeyID][]byte{"default": oldKey}},
		new64 + "\n":  {Current: "default", Keys: map[db.KeyID][]byte{"default": newKey}},
		"current = 'new'\n[keys]\ndefault = '" + oldHex + "'\nnew = '" + new64 + "'\n": {
			Current: "new", Keys: map[db.KeyID][]byte{"default": oldKey, "new": newKey},
		},
	} {
		for _, saved := range asEditorsSaveIt(text) {
			t.Setenv("SLATEKV_KEY_FILE", file(t, saved))
			if o, c := load(t, ""); !reflect.DeepEqual(*o.Keyring, want) || !reflect.DeepEqual(*c.Keyring, want) {
				t.Errorf("%q gave %v and %v", saved, o.Keyring, c.Keyring)
			}
		}
	}
}

func TestKeyBytesNeverReachAnError(t *testing.T) {
	secret := func(err error) {
		t.Helper()
		if strings.Contains(err.Error(), oldHex[:6]) || strings.Contains(err.Error(), new64[:6]) {
			t.Errorf("the error shows a key: %v", err)
		}
	}
	for text, want := range map[string]string{
		"":                                    "32 bytes",
		oldHex[2:]:                            "32 bytes",
		"[keys]\na = " + oldHex:               "line 2",
		"[keys]\n" + new64:                    "line 2",
		"keys = '" + oldHex + "'":             "current",
		"[keys]\na = '" + oldHex[2:] + "'":    `key named "a"`,
		"[keys]\n" + oldHex + " = 'a'":        "not look like a key",
		oldHex + " = 1\n[keys]":               "only current and",
		"current = '" + new64 + "'\n[keys]\n": "current",
	} {
		_, err := (&Settings{KeyFile: file(t, text)}).DB()
		wantInvalid(t, err, want)
		secret(err)
	}
	_, err := (&Settings{KeyFile: oldHex}).Compactor()
	wantInvalid(t, err, "not the key itself")
	secret(err)
	_, err = Load(file(t, new64+"\n"))
	wantInvalid(t, err, "line 1")
	secret(err)
}

func TestASizePrintsExactly(t *testing.T) {
	for _, text := range []string{"0", "1025", "640MiB", "1536KiB", "2048TiB"} {
		var size pflag.Value = new(Size)
		if err := size.Set(text); err != nil || size.String() != text {
			t.Errorf("%s became %s, %v", text, size, err)
		}
	}
}

func TestTheManualListsEveryKeyAndItsFileLoads(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range names(new(Settings).keys()) {
		if !regexp.MustCompile(`(?m)^\| [^|]*` + "`" + name + "`").Match(manual) { // in the first cell of a row
			t.Errorf("the manual lacks %s", name)
		}
	}
	_, sample, _ := strings.Cut(string(manual), "```toml")
	sample, _, _ = strings.Cut(sample, "```")
	if o, _ := load(t, file(t, sample)); o.Memory != 640<<20 {
		t.Errorf("got %+v", *o)
	}
}
