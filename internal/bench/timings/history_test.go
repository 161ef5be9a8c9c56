package timings

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/suite"
	"github.com/slatekv/slatekv/objstore"
)

var puts = flag.Int("puts", 2_232_000, "overwrites before history is measured; an hour of balanced at 12,400 a second has 22,320,000")

// BenchmarkHistory overwrites rows as the balanced workload does, but as fast as it can. It then
// measures what history stores, and times opening, cloning and restoring moments of it.
func BenchmarkHistory(b *testing.B) {
	root, err := objstore.Join(*storeURL, "timings-"+rand.Text())
	if err != nil {
		b.Fatal(err)
	}
	ctx, l := b.Context(), &database{root: root, shape: dataset.Shape{Records: *records, KeySize: 20, ValueSize: 400}, ram: *ram, retention: -1}
	l.url = l.below("db")
	if err = l.load(ctx); err == nil {
		l.retention = 24 * time.Hour
		err = l.write(ctx, func(d *db.DB) error { return l.history(ctx, d) })
	}
	if err := errors.Join(err, suite.Erase(ctx, root)); err != nil {
		b.Fatal(err)
	}
}

func (l *database) history(ctx context.Context, d *db.DB) error {
	codec, rows, source := l.shape.Codec(), dataset.NewZipfian(l.shape.Records), mathrand.NewPCG(1, 2)
	first := d.Stats().Durable
	for i := range *puts {
		var b db.Batch
		row := rows.Row(source)
		b.Put(codec.Key(row), codec.Value(row, dataset.Version(i)))
		if _, err := d.Write(ctx, &b, noWait); err != nil {
			return err
		}
	}
	if err := d.Flush(ctx); err != nil {
		return err
	}
	stored, err := l.stored(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("stored beyond one copy, for each byte written: %.2f\n", (stored-float64(l.shape.Bytes()))/float64(int64(*puts)*l.shape.RowSize()))

	const tries = 5
	moment := func() db.Moment { return db.AtSeq(first + db.Seq(mathrand.IntN(*puts))) }
	_, openErr := timed("open a moment, and get a row", tries, func() error {
		r, err := db.OpenAt(ctx, l.url, moment(), l.options())
		if err != nil {
			return err
		}
		_, err = r.Get(ctx, l.key(0))
		return errors.Join(err, r.Close(ctx))
	})
	_, cloneErr := timed("clone a moment", tries, func() error {
		return db.Clone(ctx, l.below(rand.Text()), db.Source{URL: l.url, At: moment()}, l.options())
	})
	_, restoreErr := timed("restore a moment", tries, func() error {
		_, err := d.Restore(ctx, moment(), db.Everything())
		return err
	})
	return errors.Join(openErr, cloneErr, restoreErr)
}
