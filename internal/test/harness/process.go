package harness

import (
	"context"
	"slices"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A Process is a program's options and its own link to the store. What it opens
// is closed when the test ends.
type Process struct {
	db.Options
	World *World
	Link  *Link
}

// Process returns a new process that has opened nothing yet.
func (w *World) Process(o db.Options) *Process {
	link := w.NewLink(w.Store, w.Seed)
	o.Stores, o.Logger = objstore.Use(link), Quiet
	return &Process{Options: o, World: w, Link: link}
}

// Slowed gives every request a latency.
func (p *Process) Slowed(latency time.Duration) *Process {
	p.Link.SetFaults(storetest.Faults{Latency: latency})
	return p
}

// Holding parks such requests for good.
func (p *Process) Holding(r Request) *Process {
	p.Link.Hold(r)
	return p
}

// AtExit frees a handle when the test ends, as the end of its process would.
func (p *Process) AtExit(closer func(context.Context) error) {
	p.World.Cleanup(func() {
		p.Link.Kill()
		_ = closer(p.World.Ctx)
	})
}

// CompactorOptions returns the options with which the process runs a standalone compactor.
func (p *Process) CompactorOptions() *compactor.Options {
	return &compactor.Options{
		MergeOperator: p.MergeOperator, CompactionFilter: p.CompactionFilter, Keyring: p.Keyring,
		Stores: p.Stores, Logger: Quiet, Now: p.Now,
	}
}

// CompactOnce puts the database in shape, as a standalone compactor.
func (p *Process) CompactOnce() error {
	return Failure(compactor.RunOnce(p.World.Ctx, p.World.URL, p.CompactorOptions()))
}

// CompactAll rewrites every table, as a standalone compactor.
func (p *Process) CompactAll() error {
	o := p.CompactorOptions()
	o.Full = true
	return Failure(compactor.RunOnce(p.World.Ctx, p.World.URL, o))
}

// TryCollect runs one pass of GC.
func (p *Process) TryCollect() (gc.Report, error) {
	return gc.RunOnce(p.World.Ctx, p.World.URL, &gc.Options{Stores: p.Stores, Logger: Quiet})
}

// Collect runs GC in a process of its own.
func (w *World) Collect() gc.Report {
	w.Helper()
	report, err := w.Process(db.Options{}).TryCollect()
	w.OK(err)
	return report
}

// TryVerify checks every stored object.
func (p *Process) TryVerify() (db.VerifyReport, error) {
	return db.Verify(p.World.Ctx, p.World.URL, &db.AdminOptions{Options: p.Options})
}

// Verify checks every stored object, in a process of its own.
func (w *World) Verify() {
	w.Helper()
	w.OK(Failure(w.Process(db.Options{}).TryVerify()))
}

// A Reader is an open reader and the process that it runs in.
type Reader struct {
	*db.Reader
	*Process
}

// TryFollow opens a reader.
func (p *Process) TryFollow() (*Reader, error) {
	r, err := db.OpenReader(p.World.Ctx, p.World.URL, &p.Options)
	if err != nil {
		return nil, err
	}
	p.AtExit(r.Close)
	return &Reader{r, p}, nil
}

// Follow opens a reader.
func (p *Process) Follow() *Reader {
	p.World.Helper()
	r, err := p.TryFollow()
	p.World.OK(err)
	return r
}

// Follow opens a reader in a process of its own.
func (w *World) Follow(o db.Options) *Reader {
	w.Helper()
	return w.Process(o).Follow()
}

// A Writer is an open database and the process that it runs in.
type Writer struct {
	*db.DB
	*Process
}

// TryOpen opens a writer.
func (p *Process) TryOpen() (*Writer, error) {
	d, err := db.Open(p.World.Ctx, p.World.URL, &p.Options)
	if err != nil {
		return nil, err
	}
	p.AtExit(d.Close)
	return &Writer{d, p}, nil
}

// Open opens a writer.
func (p *Process) Open() *Writer {
	p.World.Helper()
	d, err := p.TryOpen()
	p.World.OK(err)
	return d
}

// Open opens a writer in a process of its own.
func (w *World) Open(o db.Options) *Writer {
	w.Helper()
	return w.Process(o).Open()
}

// Kill stops the process, which never reaches the store again.
func (d *Writer) Kill() {
	d.Link.Kill()
	gone, cancel := context.WithCancel(d.World.Ctx)
	cancel()
	_ = d.Close(gone)
}

// Reopen closes the writer, and opens another with the same options.
func (d *Writer) Reopen() *Writer {
	d.World.Helper()
	d.MustClose()
	return d.World.Open(d.Options)
}

// TryPut stores a row durably.
func (d *Writer) TryPut(k, v string) error { return d.Put(d.World.Ctx, []byte(k), []byte(v)) }

// MustPut stores a row durably.
func (d *Writer) MustPut(k, v string) {
	d.World.Helper()
	d.World.OK(d.TryPut(k, v))
}

// MustMerge stores an operand durably.
func (d *Writer) MustMerge(k, operand string) {
	d.World.Helper()
	d.World.OK(d.Merge(d.World.Ctx, []byte(k), []byte(operand)))
}

// MustWrite stores r in one batch.
func (d *Writer) MustWrite(r Rows, o *db.WriteOptions) db.Seq {
	d.World.Helper()
	seq, err := d.Write(d.World.Ctx, r.Batch(), o)
	d.World.OK(err)
	return seq
}

// MustLoad stores r in small batches, and flushes.
func (d *Writer) MustLoad(r Rows) {
	d.World.Helper()
	for chunk := range slices.Chunk(r.Keys(), 100) {
		part := Rows{}
		for _, k := range chunk {
			part[k] = r[k]
		}
		d.MustWrite(part, &db.WriteOptions{NoWait: true})
	}
	d.MustFlush()
}

// MustFlush writes the memtables to tables.
func (d *Writer) MustFlush() {
	d.World.Helper()
	d.World.OK(d.Flush(d.World.Ctx))
}

// MustCompact compacts in the writer.
func (d *Writer) MustCompact(o *db.CompactOptions) {
	d.World.Helper()
	d.World.OK(d.Compact(d.World.Ctx, o))
}

// MustClose closes the writer.
func (d *Writer) MustClose() {
	d.World.Helper()
	d.World.OK(d.Close(d.World.Ctx))
}

// MustSnapshot takes a snapshot.
func (d *Writer) MustSnapshot() *db.Snapshot {
	d.World.Helper()
	s, err := d.Snapshot(nil)
	d.World.OK(err)
	return s
}

// MustBegin begins a transaction.
func (d *Writer) MustBegin(o *db.TxnOptions) *db.Txn {
	d.World.Helper()
	tx, err := d.Begin(d.World.Ctx, o)
	d.World.OK(err)
	return tx
}
