package db_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/slatekv/slatekv/db"
)

// openWithRows opens a database, and gives each key the value "1".
func openWithRows(ctx context.Context, url string, keys ...string) *db.DB {
	d, err := db.Open(ctx, url, nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range keys {
		if err := d.Put(ctx, []byte(key), []byte("1")); err != nil {
			log.Fatal(err)
		}
	}
	return d
}

// printKeys prints the keys of a database on one line.
func printKeys(ctx context.Context, url string) {
	r, err := db.OpenReader(ctx, url, nil)
	if err != nil {
		log.Fatal(err)
	}
	var keys []string
	for row, err := range r.Scan(ctx, db.Range{}, nil) {
		if err != nil {
			log.Fatal(err)
		}
		keys = append(keys, string(row.Key))
	}
	fmt.Println(keys)
	if err := r.Close(ctx); err != nil {
		log.Fatal(err)
	}
}

// destroyAll destroys databases in order, so clones must come before their parents.
func destroyAll(ctx context.Context, urls ...string) {
	for _, url := range urls {
		if err := db.Destroy(ctx, url, nil); err != nil {
			log.Fatal(err)
		}
	}
}

func ExampleDB_Checkpoint() {
	ctx := context.Background()
	d := openWithRows(ctx, "mem://checkpoints/app", "stock")
	defer destroyAll(ctx, "mem://checkpoints/app")
	defer d.Close(ctx)

	if _, err := d.Checkpoint(ctx, "before-upgrade", 24*time.Hour); err != nil {
		panic(err)
	}
	if err := d.Put(ctx, []byte("stock"), []byte("2")); err != nil {
		panic(err)
	}

	r, err := db.OpenCheckpoint(ctx, "mem://checkpoints/app", "before-upgrade", nil)
	if err != nil {
		panic(err)
	}
	defer r.Close(ctx)
	value, err := r.Get(ctx, []byte("stock"))
	fmt.Println(string(value), err)
	// Output: 1 <nil>
}

// Restoring a checkpoint is cloning it. Detaching then frees the clone from its parent.
func ExampleClone() {
	ctx := context.Background()
	const app, restored = "mem://restore/app", "mem://restore/restored"
	d := openWithRows(ctx, app, "ann", "bob")
	defer destroyAll(ctx, restored)
	if _, err := d.Checkpoint(ctx, "nightly", 0); err != nil {
		panic(err)
	}
	if err := d.DeleteRange(ctx, db.Range{}); err != nil { // a mistake
		panic(err)
	}
	if err := d.Close(ctx); err != nil {
		panic(err)
	}

	if err := db.Clone(ctx, restored, db.Source{URL: app, Checkpoint: "nightly"}, nil); err != nil {
		panic(err)
	}
	if err := db.Detach(ctx, restored, nil); err != nil {
		panic(err)
	}
	if err := db.Destroy(ctx, app, nil); err != nil {
		panic(err)
	}
	printKeys(ctx, restored)
	// Output: [ann bob]
}

// A database is split in two, and joined again, without copying a table.
func ExampleUnion() {
	ctx := context.Background()
	const all, low, high, joined = "mem://shards/all", "mem://shards/low", "mem://shards/high", "mem://shards/joined"
	if err := openWithRows(ctx, all, "ann", "bob", "yan", "zoe").Close(ctx); err != nil {
		panic(err)
	}
	defer destroyAll(ctx, joined, low, high, all)

	if err := db.Clone(ctx, low, db.Source{URL: all, Keys: db.Range{End: []byte("m")}}, nil); err != nil {
		panic(err)
	}
	if err := db.Clone(ctx, high, db.Source{URL: all, Keys: db.Range{Start: []byte("m")}}, nil); err != nil {
		panic(err)
	}
	printKeys(ctx, low)
	printKeys(ctx, high)

	if err := db.Union(ctx, joined, []db.Source{{URL: low}, {URL: high}}, nil); err != nil {
		panic(err)
	}
	printKeys(ctx, joined)
	// Output:
	// [ann bob]
	// [yan zoe]
	// [ann bob yan zoe]
}

func ExampleBackup() {
	ctx := context.Background()
	const app, vault = "mem://production/app", "mem://vault/app"
	if err := openWithRows(ctx, app, "ann", "bob").Close(ctx); err != nil {
		panic(err)
	}
	defer destroyAll(ctx, app, vault)

	for range 2 {
		report, err := db.Backup(ctx, vault, db.Source{URL: app}, nil)
		fmt.Println("tables:", report.Tables, "sent:", report.Copied, err)
	}
	printKeys(ctx, vault)
	// Output:
	// tables: 1 sent: 1 <nil>
	// tables: 1 sent: 0 <nil>
	// [ann bob]
}

func ExampleVerify() {
	ctx := context.Background()
	if err := openWithRows(ctx, "mem://verify/app", "ann", "bob").Close(ctx); err != nil {
		panic(err)
	}
	defer destroyAll(ctx, "mem://verify/app")

	report, err := db.Verify(ctx, "mem://verify/app", nil)
	for _, damage := range report.Damage {
		fmt.Println(damage.Object, damage.Err)
	}
	fmt.Println("rows:", report.Rows, err)
	// Output: rows: 2 <nil>
}

func ExampleDescribe() {
	ctx := context.Background()
	d := openWithRows(ctx, "mem://describe/app", "ann", "bob")
	defer destroyAll(ctx, "mem://describe/app")
	defer d.Close(ctx)
	if err := d.Flush(ctx); err != nil {
		panic(err)
	}

	info, err := db.Describe(ctx, "mem://describe/app", nil)
	if err != nil {
		panic(err)
	}
	fmt.Println("runs:", len(info.Runs), "rows:", info.Rows, "live writer:", info.Writer.Live)
	// Output: runs: 1 rows: 2 live writer: true
}

func Example_copies() {
	ctx := context.Background()
	const url, fork, vault = "mem://copies/app", "mem://copies/fork", "mem://copies/vault"
	const low, high, joined = "mem://copies/low", "mem://copies/high", "mem://copies/joined"
	err := openWithRows(ctx, url, "ann", "zoe").Close(ctx)
	fatalIf(err)
	defer destroyAll(ctx, joined, low, high, fork, vault, url)

	_, err = db.CreateCheckpoint(ctx, url, "before-upgrade", 24*time.Hour, nil) // 0: until it is deleted
	fatalIf(err)
	r, err := db.OpenCheckpoint(ctx, url, "before-upgrade", nil) // a Reader that stays there
	fatalIf(err)
	printAll(ctx, r)
	fatalIf(r.Close(ctx))

	fatalIf(db.Clone(ctx, fork, db.Source{URL: url}, nil))
	fatalIf(db.Clone(ctx, low, db.Source{URL: url, Keys: db.Range{End: []byte("m")}}, nil)) // a split
	fatalIf(db.Clone(ctx, high, db.Source{URL: url, Keys: db.Range{Start: []byte("m")}}, nil))
	fatalIf(db.Union(ctx, joined, []db.Source{{URL: low}, {URL: high}}, nil))
	printKeys(ctx, joined)

	report, err := db.Backup(ctx, vault, db.Source{URL: url}, nil) // vault may be at another provider
	fmt.Println(report.Copied, err)
	// Output:
	// ann=1
	// zoe=1
	// [ann zoe]
	// 1 <nil>
}
