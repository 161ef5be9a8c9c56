package tool

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/db"
)

// write makes this process the writer for as long as use runs.
func (t *tool) write(ctx context.Context, url string, o *db.Options, use func(*db.DB) error) error {
	d, err := t.openWriter(ctx, url, o)
	if err != nil {
		return err
	}
	return closing(ctx, use(d), d.Close)
}

// openWriter is the only way in which a command becomes the writer. A database takes
// lasting choices from its writer's options, and a command is only a visitor, so it first
// brings its options into line with what the database's own program chose.
func (t *tool) openWriter(ctx context.Context, url string, o *db.Options) (*db.DB, error) {
	if t.encrypt && o.Keyring == nil {
		return nil, errors.New("--encrypt needs a key; pass --key-file")
	}
	info, err := db.Describe(ctx, url, o)
	if errors.Is(err, db.ErrNoDatabase) {
		return db.Open(ctx, url, o)
	} else if err != nil {
		return nil, err
	}
	visitor, chosen := *o, info.Settings
	if visitor.Keyring, err = t.keepKey(o.Keyring, chosen.KeyID); err != nil {
		return nil, err
	}
	if chosen.MergeOperator == "" {
		visitor.MergeOperator = nil // no command merges, and the database would keep it for good
	}
	if o.Memory == 0 && o.MemtableSize == 0 && chosen.TableSize > 1 {
		visitor.MemtableSize = 4 * int64(chosen.TableSize-1) // from which the size of tables follows
		visitor.Memory = max(4*visitor.MemtableSize, defaultMemory)
	}
	return db.Open(ctx, url, &visitor)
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
