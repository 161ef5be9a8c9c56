package db_test

import (
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
)

func ExampleDB_Checkpoint() {
	url := newURL()
	ctx, d := openAt(url, nil, "stock", "1")
	defer d.Close(ctx)

	_, err := d.Checkpoint(ctx, "before-upgrade", 24*time.Hour)
	fatalIf(err)
	fatalIf(d.Put(ctx, []byte("stock"), []byte("2")))

	r, err := db.OpenCheckpoint(ctx, url, "before-upgrade", nil)
	fatalIf(err)
	defer r.Close(ctx)
	printAll(ctx, r)
	// Output: stock=1
}

// Restoring a checkpoint is cloning it. Detaching then frees the clone from its parent.
func ExampleClone() {
	app, restored := newURL(), newURL()
	ctx, d := openAt(app, nil, "ann", "1")
	_, err := d.Checkpoint(ctx, "nightly", 0)
	fatalIf(err)
	fatalIf(d.DeleteRange(ctx, db.Everything())) // a mistake
	fatalIf(d.Close(ctx))

	fatalIf(db.Clone(ctx, restored, db.Source{URL: app, Checkpoint: "nightly"}, nil))
	fatalIf(db.Detach(ctx, restored, nil))
	fatalIf(db.Destroy(ctx, app, nil))
	printAt(ctx, restored)
	// Output: ann=1
}

// A database is forked, split in two, and joined again, without copying a table.
func ExampleUnion() {
	url, fork, low, high, joined := newURL(), newURL(), newURL(), newURL(), newURL()
	ctx, d := openAt(url, nil, "ann", "1", "zoe", "2")
	defer d.Close(ctx)

	fatalIf(db.Clone(ctx, fork, db.Source{URL: url}, nil))
	fatalIf(db.Clone(ctx, low, db.Source{URL: url, Keys: db.Range{End: []byte("m")}}, nil)) // a split
	fatalIf(db.Clone(ctx, high, db.Source{URL: url, Keys: db.Range{Start: []byte("m")}}, nil))
	fatalIf(db.Union(ctx, joined, []db.Source{{URL: low}, {URL: high}}, nil))
	printAt(ctx, high)
	printAt(ctx, joined)
	// Output:
	// zoe=2
	// ann=1
	// zoe=2
}

func ExampleCreateCheckpoint() {
	url := newURL()
	ctx, d := openAt(url, nil, "ann", "1")
	err := d.Close(ctx)
	fatalIf(err)

	_, err = db.CreateCheckpoint(ctx, url, "before-upgrade", 24*time.Hour, nil) // 0: until it is deleted
	fatalIf(err)
	r, err := db.OpenCheckpoint(ctx, url, "before-upgrade", nil) // a Reader that stays there
	fatalIf(err)
	defer r.Close(ctx)
	printAll(ctx, r)
	// Output: ann=1
}

func ExampleBackup() {
	url, vault := newURL(), newURL()
	ctx, d := openAt(url, nil, "ann", "1")
	fatalIf(d.Close(ctx))

	for range 2 {
		report, err := db.Backup(ctx, vault, db.Source{URL: url}, nil) // vault may be at another provider
		fatalIf(err)
		fmt.Println("tables:", report.Tables, "sent:", report.Copied)
	}
	printAt(ctx, vault)
	// Output:
	// tables: 1 sent: 1
	// tables: 1 sent: 0
	// ann=1
}

func ExampleBackup_versions() {
	url, vault, restored := newURL(), newURL(), newURL()
	ctx, d := openAt(url, nil, "ann", "1")
	defer d.Close(ctx)
	good, err := db.Backup(ctx, vault, db.Source{URL: url}, nil)
	fatalIf(err)

	fatalIf(d.DeleteRange(ctx, db.Everything())) // a mistake, which the next backup copies
	_, err = db.Backup(ctx, vault, db.Source{URL: url}, nil)
	fatalIf(err)

	versions, err := db.Checkpoints(ctx, vault, nil)
	fatalIf(err)
	fmt.Println("versions:", len(versions))
	_, err = db.Backup(ctx, restored, db.Source{URL: vault, Checkpoint: good.Version}, nil)
	fatalIf(err)
	printAt(ctx, restored)
	// Output:
	// versions: 2
	// ann=1
}

func ExampleVerify() {
	url := newURL()
	ctx, d := openAt(url, nil, "ann", "1", "bob", "2")
	fatalIf(d.Close(ctx))

	report, err := db.Verify(ctx, url, nil)
	for _, damage := range report.Damage {
		fmt.Println(damage.Object, damage.Err)
	}
	fmt.Println("rows:", report.Rows, err)
	// Output: rows: 2 <nil>
}

func ExampleDescribe() {
	url := newURL()
	ctx, d := openAt(url, nil, "ann", "1", "bob", "2")
	defer d.Close(ctx)
	fatalIf(d.Flush(ctx))

	info, err := db.Describe(ctx, url, nil)
	fatalIf(err)
	fmt.Println("runs:", len(info.Runs), "rows:", info.Rows, "live writer:", info.Writer.Live)
	// Output: runs: 1 rows: 2 live writer: true
}
