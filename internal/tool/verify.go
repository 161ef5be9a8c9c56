package tool

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/slatekv/slatekv/db"
)

// withProgress returns options under which long work shows its progress.
func (t *tool) withProgress(what string, o *db.Options) *db.AdminOptions {
	return &db.AdminOptions{Options: *o, Progress: func(p db.Progress) { t.stderr.progress(what, p.Done, p.Total) }}
}

type damage struct {
	Object  string `json:"object"`
	Problem string `json:"problem"`
}

type badRow struct {
	Key     string `json:"key"`
	Problem string `json:"problem"`
}

func damageOf(e *db.CorruptError) damage { return damage{e.Object, e.Err.Error()} }

func (t *tool) verify() *cobra.Command {
	return with(&cobra.Command{
		Use:   "verify URL",
		Short: "Read everything, and name each damaged object",
		Long: `Read every object that the database needs, and name each that is damaged or missing, and
each row whose operands cannot be merged. The exit code is 2 if there is any.`,
		Example: "  slatekv verify ./data\n  slatekv verify ./data --checkpoint nightly --json",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.runInBulk(func(ctx context.Context, args []string, o *db.Options) (err error) {
			var result struct {
				db.VerifyReport
				Damaged []damage `json:"damage"`
				BadRows []badRow `json:"unmergeable,omitzero"`
			}
			admin := t.withProgress("verifying", o)
			at, err := moment(ctx, t.at, args[0], o)
			if err != nil {
				return err
			} else if t.at != "" {
				result.VerifyReport, err = db.VerifyAt(ctx, args[0], at, admin)
			} else if t.checkpoint != "" {
				result.VerifyReport, err = db.VerifyCheckpoint(ctx, args[0], t.checkpoint, admin)
			} else {
				result.VerifyReport, err = db.Verify(ctx, args[0], admin)
			}
			if err != nil && len(result.Damage)+len(result.Unmergeable) == 0 {
				return err
			}
			result.Damaged = []damage{}
			text, verdict := "", "no damage"
			for _, d := range result.Damage {
				result.Damaged = append(result.Damaged, damageOf(d))
				text, verdict = text+d.Error()+"\n", fmt.Sprint(len(result.Damage), " damaged")
			}
			for _, row := range result.Unmergeable {
				result.BadRows = append(result.BadRows, badRow{t.keyText(row.Key), row.Err.Error()})
				text += fmt.Sprintf("key %s: %s\n", t.keyText(row.Key), printable(row.Err.Error()))
			}
			if n := len(result.Unmergeable); n > 0 {
				verdict += ", and " + count(n, "row") + " that cannot be merged; a put or a delete mends each"
			}
			return cmp.Or(err, t.report(result, "%sread %s in %s (%s, %s): %s\n", text, size(result.Bytes),
				count(result.Objects, "object"), count(result.Tables, "table"), count(result.Slots, "WAL slot"), verdict))
		}),
	}, t.checkpointFlag, t.atFlag, t.noPinFlag, t.hexFlag, t.jsonFlag)
}

func (t *tool) inspect() *cobra.Command {
	return with(&cobra.Command{
		Use:   "inspect URL OBJECT",
		Short: "Decode one stored object",
		Long: `Decode one stored object: the manifest, a table, a WAL slot, a pin or a checkpoint.

OBJECT is its name below URL, as errors, gc and "inspect URL MANIFEST" give it.`,
		Example: "  slatekv inspect ./data MANIFEST",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			object, err := db.Inspect(ctx, args[0], args[1], o)
			if err != nil {
				return err
			}
			text, err := outline(object)
			if err != nil {
				return err
			}
			return t.report(object, "%s", text)
		}),
	}, t.jsonFlag)
}

// outline lays out an object as YAML, with the names and order of its JSON.
func outline(text json.RawMessage) ([]byte, error) {
	var tree yaml.Node
	if err := yaml.Unmarshal(text, &tree); err != nil {
		return nil, err
	}
	unstyle(&tree)
	return yaml.Marshal(&tree)
}

func unstyle(n *yaml.Node) {
	n.Style = 0
	for _, child := range n.Content {
		unstyle(child)
	}
}
