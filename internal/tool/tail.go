package tool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/tool/rowio"
)

func (t *tool) tail() *cobra.Command {
	var after uint64
	var only bounds
	cmd := &cobra.Command{
		Use:   "tail URL",
		Short: "Print changes as they become durable",
		Long: `Print changes as they become durable, until interrupted.

Each line has the write's number, the operation (put, delete, merge or delete-range)
and its arguments, escaped as scan does. The changes of one batch share a number.
--after reaches as far back as the retention.`,
		Example: "  slatekv tail ./data\n  slatekv tail ./data --prefix orders/ --after 1041 --json",
		Args:    arguments(cobra.ExactArgs(1)),
	}
	cmd.RunE = t.run(func(ctx context.Context, args []string, o *db.Options) error {
		keys, err := t.keys(only)
		if err != nil {
			return err
		}
		err = t.read(ctx, args[0], o, func(r *db.Reader) error {
			start := r.Stats().Durable
			if db.Seq(after) > start {
				return fmt.Errorf("--after is %d, but the last durable write is %d; check that the number came from this database", after, start)
			} else if cmd.Flag("after").Changed {
				start = db.Seq(after)
			}
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return t.follow(ctx, r, start, keys, o.Logger) })
			group.Go(func() error { return watchOutput(ctx) })
			return group.Wait()
		})
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil // this is how a tail ends
		}
		return err
	})
	cmd.Flags().Uint64Var(&after, "after", 0, "start after the write numbered `SEQ`, not now")
	return with(cmd, only.flags, t.hexFlag, t.jsonFlag, t.noPinFlag)
}

// follow prints the changes to keys after the given commit, until it fails.
func (t *tool) follow(ctx context.Context, r *db.Reader, after db.Seq, keys db.Range, log *slog.Logger) error {
	feed, err := r.Feed(ctx, after)
	if errors.Is(err, db.ErrExpired) {
		return fmt.Errorf("%w; the earliest that --after can be is %d", err, r.Stats().Oldest)
	} else if err != nil {
		return err
	}
	defer feed.Close()
	feed.Only(keys)
	log.Info("following", "after", after)
	style := rowio.Style{JSON: t.json, Hex: t.hex}
	for {
		commit, err := feed.Next(ctx)
		if bypass, ok := errors.AsType[*db.BypassError](err); ok {
			return fmt.Errorf("%w; export shows those rows, and --after %d goes on past them", err, bypass.Last)
		} else if err != nil {
			return err
		}
		if _, err := t.stdout.Write(style.AppendCommit(nil, &commit)); err != nil {
			return err
		}
	}
}

// watchOutput fails once the output is closed, so that the tail of an idle database
// does not hold its pin for nobody.
func watchOutput(ctx context.Context) error {
	for ticks := time.Tick(250 * time.Millisecond); !outputClosed(); {
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
	}
	return errClosedPipe
}
