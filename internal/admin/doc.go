// Package admin has no code. Its folder holds the tasks that an operator runs on a whole
// database, one package each. Package db exports them.
//
//   - checkpoint keeps a moment of a database from GC, for a user or for a clone.
//   - clone makes a database that shares the tables of others, and later detaches it.
//   - backup keeps a self-contained copy in another store.
//   - verify reads every live object, and lists the damaged ones.
//   - repair replaces damaged tables, from a backup or with the rows that can be read.
//   - destroy erases a database.
//   - inspect decodes one object, and finds which encryption keys are in use.
//   - bulk bounds the memory of the tasks that read whole tables.
//
// # Invariants
//
// A task may be killed at any point, and repeated. It may run beside a writer, compactors
// and GC, and only destroy fences the writer. Each task takes effect in a commit to the
// manifest, or by storing again the bytes that a name always stood for. Whatever it needs
// meanwhile is kept from GC by a checkpoint, a pin or a compactor's role. Where it cannot
// write one of those, it starts again when GC takes an object.
//
// # Ownership
//
// The caller opens and closes the connection. A function takes a store.Conn, or
// engine.Parts if it reads or writes rows. No goroutine outlives its call.
package admin
