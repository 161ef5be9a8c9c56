package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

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
		err = body(cmd.Context(), args, o)
		if _, live := errors.AsType[*db.LiveWriterError](err); live && cmd.Flag("takeover") != nil {
			return fmt.Errorf("%w; stop that writer, or pass --takeover to replace it", err)
		} else if _, old := errors.AsType[*db.GenerationError](err); old && cmd.Flag("generation") != nil {
			return fmt.Errorf("%w; pass that number as --generation", err)
		}
		return err
	}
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

// read calls use with a reader, of the checkpoint if one was named.
func (t *tool) read(ctx context.Context, url string, o *db.Options, use func(*db.Reader) error) (err error) {
	var r *db.Reader
	if t.checkpoint != "" {
		r, err = db.OpenCheckpoint(ctx, url, t.checkpoint, o)
	} else {
		r, err = db.OpenReader(ctx, url, o)
	}
	if err != nil {
		return err
	}
	return closing(ctx, use(r), r.Close)
}

// closing closes a handle, even after an interrupt, and returns the first error.
func closing(ctx context.Context, err error, closeHandle func(context.Context) error) error {
	ctx, cancel := lingering(ctx)
	defer cancel()
	return cmp.Or(err, closeHandle(ctx))
}
