// Package db is a key-value database that keeps all its data in an object store.
//
//	d, err := db.Open(ctx, "./data", nil)
//	err = d.Put(ctx, key, value) // durable on return
//	value, err := d.Get(ctx, key)
//	for row, err := range d.Scan(ctx, db.Prefix(p), nil) { … }
//	err = d.Close(ctx)
//
// [Open] takes a folder ("./data" or "file:///data"), memory ("mem://"), or a
// bucket ("s3://bucket/prefix") whose provider has been imported:
//
//	import _ "github.com/slatekv/slatekv/objstore/s3"
//
// Keys and values are bytes, and keys sort as [bytes.Compare] has them. Writes copy
// their input, and what a read returns is the caller's to keep. A write that
// returns nil is in the store, unless it was made with NoWait. Every options
// argument may be nil.
//
// # Handles
//
// A database has one writer, the [DB], and any number of [Reader] handles, in any
// processes. Opening a DB takes over from the previous writer, alive or dead, and so
// does [Reader.Promote]. DB, Reader and [Snapshot] are safe for concurrent use;
// [Batch], [Txn], [Cursor] and [Feed] are for one goroutine at a time.
//
// # Reading and writing
//
// A DB, a Reader, a Snapshot and a Txn have the same reads, listed in [Readable].
// [DB.Write] applies a batch atomically, [DB.Update] runs a transaction, and
// [DB.Ingest] loads sorted rows in bulk. A row may have an [Expiry], and a
// [MergeOperator] changes one without reading it. A Feed delivers every change.
//
// # Looking after a database
//
// The writer compacts and collects garbage by itself. The functions that take a URL
// work from any process while it runs: [CreateCheckpoint] keeps a moment, [Clone] and
// [Union] fork, split and join, [Backup] copies, [Verify] checks, and [Describe]
// reports. [Destroy] erases.
//
// # Errors
//
// Test errors with [errors.Is] and [errors.As], never with == or a type assertion.
package db
