package tool

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/tool/rowio"
)

const (
	momentForms = "a write's number, a time with its zone such as 2030-01-31T09:30:00Z, or a span before now such as 10m"
	// milliseconds is the layout of a time that names one commit, and that --at accepts.
	milliseconds = "2006-01-02T15:04:05.000Z07:00"
)

func (t *tool) atFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.at, "at", "", "use the database as it was at this `MOMENT`: a write's number, a time, or a span such as 10m")
	if cmd.Flag("checkpoint") != nil {
		cmd.MarkFlagsMutuallyExclusive("at", "checkpoint")
	}
}

// moment returns what text names in the database at url, or the zero Moment for no text. A span
// counts back from the store's time, so the local clock does not matter.
func moment(ctx context.Context, text, url string, o *db.Options) (db.Moment, error) {
	if text == "" {
		return db.Moment{}, nil
	}
	if seq, err := strconv.ParseUint(text, 10, 64); err == nil {
		return db.AtSeq(db.Seq(seq)), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return db.AtTime(at), nil
	}
	span, err := time.ParseDuration(text)
	if days, inDays := strings.CutSuffix(text, "d"); inDays {
		var count uint64
		count, err = strconv.ParseUint(days, 10, 16)
		span = time.Duration(count) * 24 * time.Hour
	}
	if err != nil || span < 0 {
		return db.Moment{}, fmt.Errorf("%.80q is no moment; give %s", text, momentForms)
	}
	window, err := db.History(ctx, url, o)
	return db.AtTime(window.To.Add(-span)), err
}

// source returns the database at url, at the checkpoint or the moment that the flags name.
func (t *tool) source(ctx context.Context, url string, keys db.Range, o *db.Options) (db.Source, error) {
	at, err := moment(ctx, t.at, url, o)
	return db.Source{URL: url, Checkpoint: t.checkpoint, At: at, Keys: keys}, err
}

// A search chooses among the commits of history.
type search struct {
	bounds
	key, since string
	deletes    bool
	limit      uint64
}

func (t *tool) history() *cobra.Command {
	var s search
	cmd := &cobra.Command{
		Use:   "history URL",
		Short: "Show what can be restored, and list the commits",
		Long: `Show the window of moments that can be read and restored, and list its commits, oldest first.

Each line has a write's number, its time, the operation and its keys. An ingest, a restore and
the writes of a writer without a WAL are listed without keys, whatever the flags choose.
To see the rows just before write N, give N-1 as --at. --json also prints the values.`,
		Example: "  slatekv history ./data --since 1h --deletes\n  slatekv history ./data --key user/42",
		Args:    arguments(cobra.ExactArgs(1)),
	}
	cmd.RunE = t.run(func(ctx context.Context, args []string, o *db.Options) error {
		out := bufio.NewWriter(t.stdout)
		err := t.listCommits(ctx, out, args[0], s, cmd.Flag("limit").Changed, o)
		return cmp.Or(err, out.Flush())
	})
	cmd.Flags().StringVar(&s.key, "key", "", "list only the changes of this `KEY`")
	cmd.Flags().StringVar(&s.since, "since", "", "start after this `MOMENT`, given as for --at (default: the start of the window)")
	cmd.Flags().BoolVar(&s.deletes, "deletes", false, "list only deletes and range deletes")
	cmd.Flags().Uint64Var(&s.limit, "limit", 0, "stop after `N` commits")
	with(cmd, s.flags, t.hexFlag, t.jsonFlag)
	for _, other := range []string{"prefix", "from", "to"} {
		cmd.MarkFlagsMutuallyExclusive("key", other)
	}
	return cmd
}

func (t *tool) listCommits(ctx context.Context, out *bufio.Writer, url string, s search, limited bool, o *db.Options) error {
	keys, err := t.keys(s.bounds)
	if s.key != "" {
		keys.Start, err = t.key(s.key)
		keys.End = append(bytes.Clone(keys.Start), 0)
	}
	if err != nil {
		return err
	}
	window, err := db.History(ctx, url, o)
	if err != nil {
		return err
	}
	since, err := moment(ctx, s.since, url, o)
	if err != nil {
		return err
	} else if span, err := time.ParseDuration(s.since); s.since == "" || err == nil && span > window.To.Sub(window.From) {
		since = db.AtSeq(window.First)
	}
	if t.json {
		_ = json.NewEncoder(out).Encode(window) // out keeps its first error
	} else {
		fmt.Fprintf(out, "History reaches from write %d, at %s, to write %d, at %s.\n", window.First, instant(window.From), window.Last, instant(window.To))
	}
	if limited && s.limit == 0 {
		return nil
	}
	for c, err := range db.Commits(ctx, url, since, keys, o) {
		if err != nil {
			return err
		}
		text := t.commitLines(c, s.deletes)
		if len(text) == 0 {
			continue
		} else if _, err := out.Write(text); err != nil {
			return err
		}
		s.limit--
		if limited && s.limit == 0 {
			break
		}
	}
	return nil
}

func instant(t time.Time) string { return t.UTC().Format(milliseconds) }

func (t *tool) commitLines(c db.PastCommit, onlyDeletes bool) (text []byte) {
	if c.Bypass != "" && t.json {
		return fmt.Appendf(nil, `{"seq":%d,"time":"%s","op":"%s"}`+"\n", c.Seq, instant(c.Time), c.Bypass)
	} else if c.Bypass != "" {
		return fmt.Appendf(nil, "%d\t%s\t%s\n", c.Seq, instant(c.Time), c.Bypass)
	}
	for _, change := range c.Changes {
		switch {
		case onlyDeletes && change.Op != db.OpDelete && change.Op != db.OpDeleteRange:
		case t.json:
			text = rowio.Style{JSON: true, Hex: t.hex}.AppendCommit(text, &db.Commit{Seq: c.Seq, Time: c.Time, Changes: []db.Change{change}})
		case change.Op == db.OpDeleteRange:
			text = fmt.Appendf(text, "%d\t%s\t%s\t%s\t%s\n", c.Seq, instant(c.Time), change.Op, t.keyText(change.Range.Start), t.keyText(change.Range.End))
		default:
			text = fmt.Appendf(text, "%d\t%s\t%s\t%s\n", c.Seq, instant(c.Time), change.Op, t.keyText(change.Key))
		}
	}
	return text
}

func (t *tool) diff() *cobra.Command {
	var b bounds
	var moments []string
	cmd := &cobra.Command{
		Use:   "diff URL --at A [--at B]",
		Short: "List the rows that differ between two moments",
		Long: `List the rows whose values or expiries differ between moment A and moment B, or the present.

A line that starts with - is a row as it was at A, and one with + a row as it is at B. The rest
of the line is as scan prints it. With --json, "side" is - or +.`,
		Example: "  slatekv diff ./data --at 10m\n  slatekv diff ./data --at 1040 --at 1041 --prefix user/",
		Args:    arguments(cobra.ExactArgs(1)),
	}
	cmd.RunE = t.run(func(ctx context.Context, args []string, o *db.Options) error {
		if n := len(moments); n == 0 || n > 2 || moments[0] == "" || moments[n-1] == "" {
			return usageError(cmd, errors.New("diff needs one or two of --at, each "+momentForms))
		}
		keys, err := t.keys(b)
		if err != nil {
			return err
		}
		return t.readAt(ctx, args[0], moments[0], o, func(before *db.Reader) error {
			return t.readAt(ctx, args[0], append(moments, "")[1], o, func(after *db.Reader) error {
				return t.compare(ctx, before, after, keys)
			})
		})
	})
	cmd.Flags().StringArrayVar(&moments, "at", nil, "a `MOMENT`: a write's number, a time, or a span such as 10m")
	return with(cmd, b.flags, t.hexFlag, t.jsonFlag)
}

// compare prints the rows in which two readers differ.
func (t *tool) compare(ctx context.Context, before, after *db.Reader, keys db.Range) error {
	o := &db.ScanOptions{Borrow: true, NoCache: true}
	a, b := before.Cursor(ctx, keys, o), after.Cursor(ctx, keys, o)
	defer a.Close()
	defer b.Close()
	out, style := bufio.NewWriterSize(t.stdout, outputChunk), rowio.Style{JSON: t.json, Hex: t.hex}
	var failed error
	show := func(side string, row db.Row) {
		line := style.AppendRow(nil, &row)
		if t.json {
			_, failed = fmt.Fprintf(out, `{"side":"%s",%s`, side, line[1:])
		} else {
			_, failed = fmt.Fprintf(out, "%s\t%s", side, line)
		}
	}
	for inA, inB := a.Next(), b.Next(); (inA || inB) && cmp.Or(failed, a.Err(), b.Err()) == nil; {
		switch {
		case !inB || inA && bytes.Compare(a.Row().Key, b.Row().Key) < 0:
			show("-", a.Row())
			inA = a.Next()
		case !inA || !bytes.Equal(a.Row().Key, b.Row().Key):
			show("+", b.Row())
			inB = b.Next()
		default:
			if was, is := a.Row(), b.Row(); !bytes.Equal(was.Value, is.Value) || !was.Expires.Equal(is.Expires) {
				show("-", was)
				show("+", is)
			}
			inA, inB = a.Next(), b.Next()
		}
	}
	return cmp.Or(a.Err(), b.Err(), out.Flush())
}

func (t *tool) restore() *cobra.Command {
	var b bounds
	cmd := &cobra.Command{
		Use:   "restore URL --at MOMENT",
		Short: "Take the database, or some keys, back to an earlier moment",
		Long: `Give every key, or those of a range, the rows that they had at MOMENT, after asking. Rows
that were added since are removed. It is one write, which copies no table and can be undone.

MOMENT is ` + momentForms + `.`,
		Example: "  slatekv restore ./data --at 10m\n  slatekv restore ./data --at 1040 --prefix user/ --yes",
		Args:    arguments(cobra.ExactArgs(1)),
	}
	cmd.RunE = t.run(func(ctx context.Context, args []string, o *db.Options) error {
		keys, err := t.keys(b)
		if err = cmp.Or(err, refuseEmpty(cmd, "from", "to", "prefix")); err != nil {
			return err
		} else if keys.Empty() {
			return errors.New("no key lies within those bounds")
		}
		return t.restoreKeys(ctx, args[0], keys, o)
	})
	with(cmd, t.atFlag, b.flags, t.hexFlag, t.yesFlag, t.writerFlags)
	_ = cmd.MarkFlagRequired("at") // it fails only for an unknown flag
	return cmd
}

func (t *tool) restoreKeys(ctx context.Context, url string, keys db.Range, o *db.Options) error {
	// The moment is found first, so that a wrong one disturbs no writer, and a span does not move.
	var target db.Seq
	err := t.read(ctx, url, o, func(r *db.Reader) error {
		target = r.Stats().Durable
		return nil
	})
	if err != nil {
		return err
	}
	window, err := db.History(ctx, url, o)
	if err != nil {
		return err
	}
	what := fmt.Sprintf("the keys from %s up to %s", cmp.Or(t.keyText(keys.Start), "the first"), cmp.Or(t.keyText(keys.End), "the end"))
	if len(keys.Start)+len(keys.End) == 0 {
		what, keys = "every key", db.Everything()
	}
	if !t.yes {
		question := fmt.Sprintf("Restore %s of %s to write %d? That undoes their later changes, up to write %d and any that follow it.",
			what, printable(withoutSecrets(url)), target, window.Last)
		if err := t.confirm("restored", question); err != nil {
			return err
		}
	}
	o.MustExist = true
	return t.write(ctx, url, o, func(d *db.DB) error {
		seq, err := d.Restore(ctx, db.AtSeq(target), keys)
		if err != nil {
			return err
		}
		return t.report(nil, "restored %s to write %d, as write %d; to undo that, restore them with --at %d\n", what, target, seq, seq-1)
	})
}
