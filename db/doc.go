// Package db is a key-value database that keeps all its data in an object store.
//
// [Open] takes a folder ("./data" or "file:///data"), memory ("mem://"), or a
// bucket ("s3://bucket/prefix") whose provider has been imported:
//
//	import _ "github.com/slatekv/slatekv/objstore/s3"
//
// A database has one writer, the [DB], and any number of [Reader] handles, in any
// processes. Opening a DB takes over from the previous writer, alive or dead.
//
// Keys and values are bytes, and keys sort as [bytes.Compare] has them. Writes copy
// their input, and what a read returns is the caller's to keep. A write that
// returns nil is in the store, unless it was made with NoWait.
//
// Every options argument may be nil. DB, Reader and Snapshot are safe for
// concurrent use; Batch, Txn, Cursor and Feed are for one goroutine at a time.
package db
