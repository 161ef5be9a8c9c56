package tool

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

func (t *tool) destroy() *cobra.Command {
	return with(&cobra.Command{
		Use:   "destroy URL",
		Short: "Delete a database and its checkpoints for good",
		Long: `Delete a database and its checkpoints for good, after asking. It refuses while a clone
depends on the database. If it is interrupted, run it again.`,
		Example: "  slatekv destroy ./staging --yes",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			if !t.yes {
				if err := t.confirmDestroy(ctx, args[0], o); err != nil {
					return err
				}
			}
			return t.stderr.busy("destroying", func() error { return db.Destroy(ctx, args[0], o) })
		}),
	}, t.yesFlag, t.writerFlags)
}

func (t *tool) confirmDestroy(ctx context.Context, url string, o *db.Options) error {
	info, err := db.Describe(ctx, url, o)
	if err != nil {
		return err
	}
	for _, c := range info.Released {
		fmt.Fprintf(t.stderr, "The released %s loses its tables too, if it has only moved.\n", printable(c.Name))
	}
	return t.confirm("destroyed", fmt.Sprintf("Destroy %s (%s, %s) for good?", printable(info.URL), size(info.Bytes), count(len(info.Checkpoints), "checkpoint")))
}

// confirm asks a question, and fails unless the answer is yes.
func (t *tool) confirm(done, question string) error {
	fmt.Fprintf(t.stderr, "%s [y/N] ", question)
	answers := bufio.NewScanner(t.stdin)
	if !answers.Scan() {
		fmt.Fprintln(t.stderr)
	}
	if answer := strings.ToLower(strings.TrimSpace(answers.Text())); answer != "y" && answer != "yes" {
		return fmt.Errorf("nothing was %s; answer yes, or pass --yes", done)
	}
	return nil
}
