package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/tool/settings"
)

// defaultCache is enough for a command, which reads each row once.
const defaultCache = 16 << 20

func (t *tool) settings() (*settings.Settings, error) {
	s, err := settings.Load(t.config)
	if err != nil {
		return nil, err
	}
	s.KeyFile = cmp.Or(t.keyFile, s.KeyFile)
	return s, nil
}

// options returns the settings as the flags amend them.
func (t *tool) options() (*db.Options, error) {
	s, err := t.settings()
	if err != nil {
		return nil, err
	}
	o, err := s.DB()
	if err != nil {
		return nil, err
	}
	o.CacheRAM = cmp.Or(o.CacheRAM, defaultCache)
	o.NoPin = o.NoPin || t.noPin
	o.RefuseLiveWriter, o.Generation = !t.takeover, cmp.Or(t.generation, o.Generation)
	return o, nil
}

func (t *tool) compactorOptions() (*compactor.Options, error) {
	s, err := t.settings()
	if err != nil {
		return nil, err
	}
	return s.Compactor()
}

// A task is the body of a command that needs a database's options.
type task func(ctx context.Context, args []string, o *db.Options) error

// run makes a task into a command's RunE.
func (t *tool) run(body task) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		o, err := t.options()
		if err != nil {
			return err
		}
		return withAdvice(cmd, body(cmd.Context(), args, o))
	}
}

// withAdvice adds to an error the flag of cmd that would get past it.
func withAdvice(cmd *cobra.Command, err error) error {
	if _, live := errors.AsType[*db.LiveWriterError](err); live && cmd.Flag("takeover") != nil {
		return fmt.Errorf("%w; stop that writer, or pass --takeover to replace it", err)
	} else if _, old := errors.AsType[*db.GenerationError](err); old && cmd.Flag("generation") != nil {
		return fmt.Errorf("%w; pass that number as --generation", err)
	}
	return err
}

// runInBulk is like run for a task that writes or checks a whole database, and so fills all the
// memory that it is given. Unless the settings say otherwise, it is given little.
func (t *tool) runInBulk(body task) func(*cobra.Command, []string) error {
	return t.run(func(ctx context.Context, args []string, o *db.Options) (err error) {
		if o.Memory == 0 && o.MemtableSize == 0 {
			o.MemtableSize = 24 << 20
			if o.Budget, err = db.NewBudget(db.Limits{Memory: 64 << 20, Compactions: 1}); err != nil {
				return err
			}
		}
		return body(ctx, args, o)
	})
}

// read calls use with a reader, of the checkpoint or the moment if one was named.
func (t *tool) read(ctx context.Context, url string, o *db.Options, use func(*db.Reader) error) error {
	return t.readAt(ctx, url, t.at, o, use)
}

func (t *tool) readAt(ctx context.Context, url, text string, o *db.Options, use func(*db.Reader) error) error {
	at, err := moment(ctx, text, url, o)
	if err != nil {
		return err
	}
	var r *db.Reader
	if text != "" {
		r, err = db.OpenAt(ctx, url, at, o)
	} else if t.checkpoint != "" {
		r, err = db.OpenCheckpoint(ctx, url, t.checkpoint, o)
	} else {
		r, err = db.OpenReader(ctx, url, o)
	}
	if err != nil {
		return err
	}
	err = use(r)
	if row, ok := errors.AsType[*db.KeyError](err); ok {
		err = fmt.Errorf("key %s: %w", t.keyText(row.Key), err)
	}
	return closeAfter(ctx, err, r.Close)
}

// closeAfter closes a handle, even after an interrupt, and returns the first error.
func closeAfter(ctx context.Context, err error, closeHandle func(context.Context) error) error {
	ctx, cancel := withGrace(ctx)
	defer cancel()
	return cmp.Or(err, closeHandle(ctx))
}

// write makes this process the writer for as long as use runs.
func (t *tool) write(ctx context.Context, url string, o *db.Options, use func(*db.DB) error) error {
	d, err := t.openWriter(ctx, url, o)
	if err != nil {
		return err
	}
	return closeAfter(ctx, use(d), d.Close)
}

var errEncryptWithoutKey = errors.New("--encrypt needs a key; pass --key-file")

// openWriter is how every command but serve becomes the writer. A database takes
// lasting choices from its writer's options, and a command is only a temporary writer, so it first
// brings its options into line with what the database's own program chose.
func (t *tool) openWriter(ctx context.Context, url string, o *db.Options) (*db.DB, error) {
	if t.encrypt && o.Keyring == nil {
		return nil, errEncryptWithoutKey
	}
	info, err := db.Describe(ctx, url, o)
	if errors.Is(err, db.ErrNoDatabase) {
		return db.Open(ctx, url, o)
	} else if err != nil {
		return nil, err
	}
	adjusted, chosen := *o, info.Settings
	if adjusted.Keyring, err = t.keepKey(o.Keyring, chosen.KeyID); err != nil {
		return nil, err
	}
	if chosen.MergeOperator == "" {
		adjusted.MergeOperator = nil // no command merges, and the database would keep it for good
	}
	if o.Memory == 0 && o.MemtableSize == 0 && chosen.TableSize > 1 {
		adjusted.MemtableSize = 4 * int64(chosen.TableSize-1) // from which the size of tables follows
		adjusted.Memory = max(4*adjusted.MemtableSize, defaultMemory)
	}
	if t.throughNode(&info) {
		d, err := cluster.Connect(ctx, url, &cluster.Options{Options: adjusted})
		if !errors.Is(err, cluster.ErrNoNode) {
			return d, err
		}
		fmt.Fprintf(t.stderr, "slatekv: %v\n", err)
	}
	return db.Open(ctx, url, &adjusted)
}

// throughNode reports whether a command should work through a running node. Only the writer
// itself can change the database's key.
func (t *tool) throughNode(info *db.Info) bool {
	led := slices.ContainsFunc(info.Nodes, func(n db.NodeInfo) bool { return n.Role == db.RoleWriter })
	return led && info.Writer.Live && !t.takeover && !t.encrypt
}

// defaultMemory is the library's.
const defaultMemory = 256 << 20

// keepKey returns a keyring that leaves the database under the key that it has, or under
// none, unless --encrypt was given. Otherwise its program might never open it again.
func (t *tool) keepKey(ring *db.Keyring, inUse db.KeyID) (*db.Keyring, error) {
	switch {
	case ring == nil || t.encrypt || ring.Current == inUse:
		return ring, nil
	case inUse == "":
		return nil, errors.New("the database is not encrypted, but a key file is given (by --key-file, SLATEKV_KEY_FILE or key_file); " +
			"leave that out, or pass --encrypt to encrypt the database for good, after which every program needs the key")
	case ring.Keys[inUse] == nil:
		return ring, nil // Open names the missing key
	}
	fmt.Fprintf(t.stderr, "slatekv: the database stays under key %q; --encrypt moves it to %q\n", inUse, ring.Current)
	return &db.Keyring{Current: inUse, Keys: ring.Keys}, nil
}
