package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/tool/rowio"
)

func (t *tool) importRows() *cobra.Command {
	var flags importFlags
	cmd := &cobra.Command{
		Use:   "import URL FILE|-",
		Short: "Load rows from JSON Lines, CSV or TSV",
		Long: `Load rows, in any order, from a file or standard input, which may be compressed with
gzip or zstd. It creates the database if there is none. Of rows with the same key,
the last wins, and the result says how many there were.

JSON Lines is what export prints. CSV and TSV need a header that names the columns
key and value, and may have expires. With --key, any records will do, and each is
stored as JSON. Rows become durable as they arrive. A bad line stops the import,
and the message says what was written before it.`,
		Example: `  slatekv import ./data rows.csv
  slatekv import ./data users.csv --key id
  slatekv import s3://bucket/app orders.jsonl.gz --key tenant,id`,
		Args: arguments(cobra.ExactArgs(2)),
	}
	cmd.RunE = t.runInBulk(func(ctx context.Context, args []string, o *db.Options) error {
		how, err := flags.resolve(cmd, args[1], t.hex)
		if err != nil {
			return err
		}
		file, err := openInput(ctx, args[1])
		if err != nil {
			return err
		}
		defer file.Close()
		im := &importer{file: file, console: t.stderr, repeats: rowio.NewRepeats()}
		defer im.repeats.Close()
		im.openWriter = func(ctx context.Context) (*db.DB, error) { return t.openWriter(ctx, args[0], o) }
		if err := im.run(ctx, how); err != nil {
			return fmt.Errorf("import %s: %w", file.Name(), err)
		}
		return t.reportImport(im)
	})
	return with(cmd, flags.add, t.hexFlag, t.jsonFlag, t.rowWriterFlags)
}

func (t *tool) reportImport(im *importer) error {
	repeated, err := im.repeats.Count()
	summary := "imported " + count(im.written.Rows, "row")
	if err != nil {
		fmt.Fprintln(t.stderr, "slatekv: more keys may be repeated than were counted; set TMPDIR to a folder with room:", err)
	}
	if repeated > 0 {
		summary += fmt.Sprintf(", of which %d replaced an earlier one with the same key", repeated)
	}
	return t.report(struct {
		position
		Repeated int64 `json:"repeated"`
	}{im.written, repeated}, "%s\n", summary)
}

// maxBatch bounds a batch of rows that are larger than their input, as records with long names are.
const maxBatch = 1 << 20

// A position is how far an import had come when it wrote a batch.
type position struct {
	Rows int64  `json:"rows"`
	Seq  db.Seq `json:"seq"`
	line int
}

// An importer writes the rows that it holds before each read of its input. So a fast
// input makes large batches, and no row waits for a slow one.
type importer struct {
	openWriter func(context.Context) (*db.DB, error)
	file       *os.File
	console    *console
	repeats    *rowio.Repeats

	db        *db.DB // nil until it is needed
	rows      *rowio.Reader
	batch     db.Batch
	held      int // the bytes of the batch's keys and values
	written   position
	positions []position // the first is durable, and the others may not be

	size int64 // of the file, or zero for a pipe
	read atomic.Int64
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (im *importer) run(ctx context.Context, o rowio.ReadOptions) error {
	// A file is tried first, so that the wrong one creates no database and stops no
	// writer. A pipe may be long in giving its first row, and should hear a refusal now.
	info, err := im.file.Stat()
	if err != nil {
		return err
	} else if info.Mode().IsRegular() || info.IsDir() {
		im.size = info.Size()
	} else if err := im.open(ctx); err != nil {
		return err
	}
	err = im.load(ctx, o)
	for _, note := range im.rows.Notes() {
		fmt.Fprintln(im.console, "slatekv:", note)
	}
	if im.db == nil {
		return fmt.Errorf("%w. Nothing was written", err)
	}
	return im.finish(ctx, err)
}

func (im *importer) open(ctx context.Context) (err error) {
	if im.db == nil {
		im.positions = []position{{}}
		im.db, err = im.openWriter(ctx)
	}
	return err
}

// load reads to the end of the input or the first failure, and writes each good row.
func (im *importer) load(ctx context.Context, o rowio.ReadOptions) error {
	input := rowio.Unpack(readerFunc(im.readFile))
	im.rows = rowio.NewReader(readerFunc(func(p []byte) (int, error) { return im.feed(ctx, input, p) }), o)
	for {
		row, err := im.rows.Read()
		if errors.Is(err, io.EOF) {
			return cmp.Or(im.open(ctx), im.flush(ctx))
		} else if _, bad := errors.AsType[*rowio.LineError](err); bad {
			return cmp.Or(im.flush(ctx), err)
		} else if err != nil {
			return err
		}
		if err := im.open(ctx); err != nil {
			return err
		}
		im.batch.PutExpiring(row.Key, row.Value, db.At(row.Expires))
		im.repeats.Add(row.Key)
		im.held += len(row.Key) + len(row.Value)
		if im.held >= maxBatch {
			if err := im.flush(ctx); err != nil {
				return err
			}
		}
	}
}

func (im *importer) readFile(p []byte) (int, error) {
	n, err := im.file.Read(p)
	im.read.Add(int64(n))
	return n, err
}

// feed reads the input. It stops waiting for that if the writer fails.
func (im *importer) feed(ctx context.Context, input io.Reader, p []byte) (int, error) {
	if err := im.flush(ctx); err != nil {
		return 0, err
	}
	var failed <-chan struct{}
	if im.db != nil {
		failed = im.db.Done()
	}
	n, err := await(ctx, failed, func() (int, error) { return input.Read(p) })
	if errors.Is(err, errAbandoned) {
		return 0, im.db.Err()
	}
	im.console.progress("importing", im.read.Load(), im.size)
	return n, err
}

func (im *importer) flush(ctx context.Context) error {
	if im.batch.Len() == 0 {
		return nil
	}
	seq, err := im.db.Write(ctx, &im.batch, &db.WriteOptions{NoWait: true})
	if unknown, ok := errors.AsType[*db.OutcomeUnknownError](err); ok {
		seq = unknown.Seq
	} else if err != nil {
		return err
	}
	im.written = position{im.written.Rows + int64(im.batch.Len()), seq, im.rows.Line()}
	im.positions = append(im.positions, im.written)
	if len(im.positions)%256 == 0 {
		im.durable()
	}
	im.batch.Reset()
	im.held = 0
	return err
}

// durable returns the last position that is known to be durable, and forgets earlier ones.
func (im *importer) durable() position {
	upTo := im.db.Stats().Durable
	for len(im.positions) > 1 && im.positions[1].Seq <= upTo {
		im.positions = im.positions[1:]
	}
	return im.positions[0]
}

// finish closes the database, and adds to any failure an account of what it holds.
func (im *importer) finish(ctx context.Context, failure error) error {
	if failure = closeAfter(ctx, failure, im.db.Close); failure == nil {
		return nil
	}
	safe := im.durable()
	account := "Nothing was written"
	if safe.Rows > 0 {
		account = fmt.Sprintf("Written and durable: %s, up to and including line %d. Nothing after that was written", count(safe.Rows, "row"), safe.line)
	}
	if safe != im.written {
		account += fmt.Sprintf(" for certain, but rows up to line %d may have been", im.written.line)
	}
	return fmt.Errorf("%w. %s", failure, account)
}
