package db_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
)

func Example() {
	ctx := context.Background()

	d, err := db.Open(ctx, "mem://", nil) // or "./data", or "s3://bucket/app"
	fatalIf(err)
	fatalIf(d.Put(ctx, []byte("greeting"), []byte("hello"))) // durable on return
	value, err := d.Get(ctx, []byte("greeting"))
	fatalIf(err)
	_, err = d.Get(ctx, []byte("farewell"))
	fmt.Println(string(value), errors.Is(err, db.ErrNotFound))
	fatalIf(d.Close(ctx))
	// Output: hello true
}

func ExampleBatch() {
	ctx, d := openWith(nil, "draft/1", "text")
	defer d.Close(ctx)

	var b db.Batch
	b.Delete([]byte("draft/1"))
	b.Put([]byte("post/1"), []byte("text"))
	_, err := d.Write(ctx, &b, nil)
	fatalIf(err)

	printAll(ctx, d)
	// Output: post/1=text
}

func ExampleDB_WaitDurable() {
	ctx, d := openWith(nil)
	defer d.Close(ctx)

	seq, err := d.PutWith(ctx, []byte("event/1"), []byte("click"), &db.WriteOptions{NoWait: true})
	fatalIf(err)
	fatalIf(d.WaitDurable(ctx, seq)) // and so is every earlier write

	fmt.Println(d.Stats().Durable == seq)
	// Output: true
}

func ExampleDB_Scan() {
	ctx, d := openWith(nil, "user/1", "ann", "user/2", "bo", "zone/1", "eu")
	defer d.Close(ctx)

	for row, err := range d.Scan(ctx, db.Prefix([]byte("user/")), &db.ScanOptions{Reverse: true}) {
		fatalIf(err)
		fmt.Printf("%s=%s\n", row.Key, row.Value)
	}
	// Output:
	// user/2=bo
	// user/1=ann
}

func ExampleCursor() {
	ctx, d := openWith(nil, "apple", "", "mango", "", "pear", "")
	defer d.Close(ctx)

	c := d.Cursor(ctx, db.Range{}, nil)
	defer c.Close()
	for c.Seek([]byte("m")); c.Next(); {
		fmt.Printf("%s\n", c.Row().Key)
	}
	fatalIf(c.Err())
	// Output:
	// mango
	// pear
}

func ExampleCursor_Prev() {
	ctx, d := openWith(nil, "apple", "", "mango", "", "pear", "")
	defer d.Close(ctx)

	c := d.Cursor(ctx, db.Range{}, nil)
	defer c.Close()
	c.Seek([]byte("m"))
	for _, move := range []func() bool{c.Next, c.Next, c.Prev, c.Prev} {
		if move() {
			fmt.Printf("%s\n", c.Row().Key) // mango, pear, mango, apple
		}
	}
	fatalIf(c.Err())
	// Output:
	// mango
	// pear
	// mango
	// apple
}

func ExampleScanOptions_pages() {
	ctx, d := openWith(nil, "user/1", "ann", "user/2", "bo", "user/3", "cy")
	defer d.Close(ctx)

	o := &db.ScanOptions{Limit: 2}
	for more := true; more; {
		var page []string
		for row, err := range d.Scan(ctx, db.Prefix([]byte("user/")), o) {
			fatalIf(err)
			page = append(page, string(row.Value))
			o.After = string(row.Key) // all that the next request needs
		}
		fmt.Println(page)
		more = len(page) == o.Limit
	}
	// Output:
	// [ann bo]
	// [cy]
}

func ExampleDB_GetMany() {
	ctx, d := openWith(nil, "a", "1", "c", "3")
	defer d.Close(ctx)

	values, err := d.GetMany(ctx, [][]byte{[]byte("a"), []byte("b"), []byte("c")}, nil)
	fatalIf(err)

	fmt.Printf("%q, absent: %t\n", values, values[1] == nil)
	// Output: ["1" "" "3"], absent: true
}

func ExampleSnapshot() {
	ctx, d := openWith(nil, "price", "10")
	defer d.Close(ctx)

	before, err := d.Snapshot(nil)
	fatalIf(err)
	defer before.Close()
	fatalIf(d.Put(ctx, []byte("price"), []byte("12")))
	price, err := before.Get(ctx, []byte("price")) // still 10
	fatalIf(err)

	fmt.Printf("%s\n", price)
	// Output: 10
}

func ExampleDB_Update() {
	ctx, d := openWith(nil, "stock/lamp", "shelf 4")
	defer d.Close(ctx)

	err := d.Update(ctx, func(tx *db.Txn) error {
		item, err := tx.Get(ctx, []byte("stock/lamp"))
		if err != nil {
			return err
		}
		return errors.Join(tx.Delete([]byte("stock/lamp")), tx.Put([]byte("sold/lamp"), item))
	})
	fatalIf(err)

	printAll(ctx, d)
	// Output: sold/lamp=shelf 4
}

func ExampleDB_Begin() {
	ctx, d := openWith(nil)
	defer d.Close(ctx)

	tx, err := d.Begin(ctx, &db.TxnOptions{SnapshotIsolation: true})
	fatalIf(err)
	defer tx.Rollback(ctx)
	fatalIf(tx.Put([]byte("seat/7"), []byte("ann")))
	fatalIf(d.Put(ctx, []byte("seat/7"), []byte("bo"))) // somebody else is quicker
	_, err = tx.Commit(ctx)

	fmt.Println(errors.Is(err, db.ErrConflict))
	// Output: true
}

func ExampleDB_CompareAndSwap() {
	ctx, d := openWith(nil)
	defer d.Close(ctx)

	created, err := d.PutIfAbsent(ctx, []byte("owner"), []byte("ann"))
	fatalIf(err)
	swapped, err := d.CompareAndSwap(ctx, []byte("owner"), []byte("bo"), []byte("cy"))
	fatalIf(err)
	fmt.Println(created, swapped)
	// Output: true false
}

func ExampleTTL() {
	ctx, d := openWith(nil)
	defer d.Close(ctx)

	fatalIf(d.PutExpiring(ctx, []byte("login/1"), []byte("ann"), db.TTL(time.Hour)))
	row, err := d.GetRow(ctx, []byte("login/1"), nil)
	fatalIf(err)
	fmt.Println(row.Expires.Sub(row.Written))
	// Output: 1h0m0s
}

func ExampleDB_Merge() {
	ctx, d := openWith(&db.Options{MergeOperator: db.Int64Add()})
	defer d.Close(ctx)

	fatalIf(d.Merge(ctx, []byte("visits"), db.EncodeInt64(40)))
	fatalIf(d.Merge(ctx, []byte("visits"), db.EncodeInt64(2)))
	value, err := d.Get(ctx, []byte("visits"))
	fatalIf(err)
	fmt.Println(db.DecodeInt64(value))
	// Output: 42 <nil>
}

// dropDrafts is a compaction filter.
type dropDrafts struct{}

func (dropDrafts) Name() string { return "drop-drafts" }

func (dropDrafts) Filter(_, value []byte) (replacement []byte, keep bool, err error) {
	return value, !bytes.HasPrefix(value, []byte("draft:")), nil
}

func ExampleCompactionFilter() {
	ctx, d := openWith(&db.Options{CompactionFilter: dropDrafts{}}, "1", "draft: hm", "2", "final")
	defer d.Close(ctx)

	fatalIf(d.Compact(ctx, &db.CompactOptions{Full: true}))
	printAll(ctx, d)
	// Output: 2=final
}

func ExampleDelimitedPrefix() {
	ctx := context.Background()

	d, err := db.Open(ctx, "mem://", &db.Options{PrefixExtractor: db.DelimitedPrefix('/')})
	fatalIf(err)

	defer d.Close(ctx)
	for _, key := range []string{"ann/1", "bo/1"} {
		fatalIf(d.Put(ctx, []byte(key), nil))
		fatalIf(d.Flush(ctx))
	}
	// This reads only the tables whose filters hold "bo/".
	for row, err := range d.Scan(ctx, db.Prefix([]byte("bo/")), nil) {
		fatalIf(err)
		fmt.Printf("%s\n", row.Key)
	}
	// Output: bo/1
}

func ExampleDB_DeleteRange() {
	ctx, d := openWith(nil, "log/1", "a", "log/2", "b", "log/3", "c")
	defer d.Close(ctx)

	fatalIf(d.DeleteRange(ctx, db.Range{Start: []byte("log/"), End: []byte("log/3")}))

	printAll(ctx, d)
	// Output: log/3=c
}

func ExampleDB_Ingest() {
	ctx, d := openWith(nil)
	defer d.Close(ctx)

	_, err := d.Ingest(ctx, func(yield func(db.Row, error) bool) {
		for i := range 3 {
			if !yield(db.Row{Key: fmt.Appendf(nil, "row/%06d", i), Value: []byte("v")}, nil) {
				return
			}
		}
	})
	fatalIf(err)

	printAll(ctx, d)
	// Output:
	// row/000000=v
	// row/000001=v
	// row/000002=v
}

func ExampleDB_Estimate() {
	ctx, d := openWith(nil, "log/1", "a", "log/2", "b")
	defer d.Close(ctx)
	fatalIf(d.Flush(ctx))

	size, err := d.Estimate(ctx, db.Prefix([]byte("log/")))
	fatalIf(err)
	fmt.Println("about", size.Rows, "rows")
	// Output: about 2 rows
}
