package db_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
)

func ExampleDB_PutWith() {
	ctx, d := openWith(&db.Options{MergeOperator: db.Append()}, "draft", "hm")
	defer d.Close(ctx)

	noWait := &db.WriteOptions{NoWait: true}
	_, err := d.PutWith(ctx, []byte("log"), []byte("one"), noWait)
	fatalIf(err)
	_, err = d.MergeWith(ctx, []byte("log"), []byte(",two"), noWait)
	fatalIf(err)
	last, err := d.DeleteWith(ctx, []byte("draft"), noWait)
	fatalIf(err)
	fatalIf(d.WaitDurable(ctx, last)) // all three

	printAll(ctx, d)
	// Output: log=one,two
}

func ExampleBatch_Changes() {
	var b db.Batch
	b.Put([]byte("post/1"), []byte("text"))
	b.Delete([]byte("draft/1"))
	for change, err := range b.Changes() {
		fatalIf(err)
		fmt.Printf("%v %s\n", change.Op, change.Key)
	}
	// Output:
	// put post/1
	// delete draft/1
}

// A lock that expires, and a write that is made only while it is held.
func ExampleBatch_IfAbsent() {
	ctx, d := openWith(nil)
	defer d.Close(ctx)

	lock, me := []byte("lock"), []byte(rand.Text())
	var take, release db.Batch
	take.IfAbsent(lock) // to renew it: IfEqual(lock, me)
	take.PutExpiring(lock, me, db.TTL(time.Minute))
	_, err := d.Write(ctx, &take, nil)
	fatalIf(err) // ErrConflict if somebody else has it

	release.IfEqual(lock, me) // it may have expired, and be another's by now
	release.Put([]byte("report"), []byte("done"))
	release.Delete(lock)
	_, err = d.Write(ctx, &release, nil)
	fatalIf(err)

	printAll(ctx, d)
	// Output: report=done
}

func ExampleBatch_IfEqual() {
	ctx, d := openWith(nil, "owner", "ann")
	defer d.Close(ctx)

	var b db.Batch
	b.IfEqual([]byte("owner"), []byte("bo"))
	b.Delete([]byte("owner"))
	_, err := d.Write(ctx, &b, nil)

	if failed, ok := errors.AsType[*db.KeyError](err); ok && errors.Is(err, db.ErrConflict) {
		fmt.Printf("%s has changed\n", failed.Key)
	}
	// Output: owner has changed
}
