package build

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// ValueLogConfig is what a [ValueLog] needs.
type ValueLogConfig struct {
	Output   Output
	Namer    *Namer
	Settings manifest.Settings
	Log      *wal.Log // whose limits on uploads apply
	Version  func() layout.Version
	// Dropped is called when the namer's mark may have risen.
	Dropped func()
}

// A ValueLog uploads the large values of batches ahead of the WAL, which then carries only
// their locations. The flush refers to the same objects, so each value is PUT once.
//
// Batches that arrive together share an object, as they share a slot. An object goes out
// when it is full, or when somebody waits for it.
type ValueLog struct {
	ValueLogConfig
	threshold int
	pump      wal.Pump
	stopped   chan struct{}

	mu       sync.Mutex
	queue    []*upload // the objects that have not begun to upload, oldest first
	open     *upload   // the last of them, while it takes values
	live     map[*upload]bool
	sending  int
	nextPut  time.Time
	lastSize int
}

// An upload is one value object, from its first value until no batch needs it.
type upload struct {
	manifest.ValueObject // whose Size is set when it is stored
	writer               *sst.ValueWriter
	handle               *table.Handle // keeps its bytes in the disk tier until a table uses it
	stored               chan struct{}
	wanted               bool
	users                int // the batches that have a value there, and the upload itself
}

// NewValueLog returns a log whose objects upload once Run is called.
func NewValueLog(c ValueLogConfig) *ValueLog {
	return &ValueLog{
		ValueLogConfig: c, threshold: Threshold(c.Settings),
		pump: wal.NewPump(), stopped: make(chan struct{}), live: map[*upload]bool{},
	}
}

// Staged is the large values of one batch. They stay safe from GC until Release.
type Staged struct {
	Ops batch.Ops // the batch as the WAL is to hold it
	Seq kv.Seq    // set by whoever commits it

	log     *ValueLog
	size    int64
	uploads []*upload
	refs    map[string][]byte // for each key whose last operation is a large put
}

// Stage copies the large values of ops to value objects. It returns nil if there are none.
func (l *ValueLog) Stage(ops batch.Ops) (*Staged, error) {
	if len(ops) < l.threshold || !l.anyLarge(ops) {
		return nil, nil
	}
	s := &Staged{log: l, refs: map[string][]byte{}}
	for op := (batch.Op{}); ops.Next(&op); {
		delete(s.refs, string(op.Key))
		if l.large(&op) {
			u, ref, err := l.add(s, op.Value)
			if err != nil {
				s.Release()
				return nil, err
			}
			s.refs[string(op.Key)], s.size = ref, s.size+int64(len(op.Value))
			op.Value, op.Separated = wal.AppendLocation(nil, u.ID.Number, ref), true
		}
		s.Ops = s.Ops.Append(&op)
	}
	return s, nil
}

func (l *ValueLog) large(op *batch.Op) bool {
	return op.Verb == batch.Put && len(op.Value) >= l.threshold
}

func (l *ValueLog) anyLarge(ops batch.Ops) bool {
	for op := (batch.Op{}); ops.Next(&op); {
		if l.large(&op) {
			return true
		}
	}
	return false
}

func (l *ValueLog) add(s *Staged, value []byte) (u *upload, ref []byte, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.live == nil {
		return nil, nil, kv.ErrClosed
	}
	if l.open == nil {
		if err := l.start(len(value)); err != nil {
			return nil, nil, err
		}
	}
	u = l.open
	if n := len(s.uploads); n == 0 || s.uploads[n-1] != u {
		s.uploads = append(s.uploads, u)
		u.users++
	}
	ref = u.writer.Add(nil, value)
	if u.writer.Size() >= l.Settings.TableSize {
		l.open = nil
		l.pump.Poke()
	}
	return u, ref, nil
}

func (l *ValueLog) start(size int) error {
	size = max(size, l.lastSize)
	writer, err := sst.NewValueWriter(sst.WriterOptions{
		Compress: !l.Settings.Uncompressed, Keyring: l.Output.Keyring, KeyID: l.Settings.KeyID, SizeHint: size + size/4,
	})
	if err != nil {
		return err
	}
	object := manifest.ValueObject{ID: l.Namer.hold(), Tag: writer.Tag(), KeyID: l.Settings.KeyID, Added: l.Version()}
	l.open = &upload{ValueObject: object, writer: writer, stored: make(chan struct{})}
	l.queue, l.live[l.open] = append(l.queue, l.open), true
	return nil
}

// Size returns the bytes in the values.
func (s *Staged) Size() int64 { return s.size }

// Wait returns once the values are in the store.
func (s *Staged) Wait(ctx context.Context) error {
	for _, u := range slices.Backward(s.uploads) { // only the last may still be open
		select {
		case <-u.stored:
			continue
		default:
		}
		s.log.hurry(u)
		select {
		case <-u.stored:
		case <-s.log.stopped:
			return kv.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (l *ValueLog) hurry(u *upload) {
	l.mu.Lock()
	defer l.mu.Unlock()
	u.wanted = true
	l.pump.Poke()
}

// Objects returns the objects that hold the values, once Wait has succeeded.
func (s *Staged) Objects() (objects []manifest.ValueObject) {
	for _, u := range s.uploads {
		objects = append(objects, u.ValueObject)
	}
	return objects
}

// reference returns where the batch's value for key lies, or nil. s may be nil.
func (s *Staged) reference(key []byte) []byte {
	if s == nil {
		return nil
	}
	return s.refs[string(key)]
}

// Release says that the batch is flushed, or will never be.
func (s *Staged) Release() {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	for _, u := range s.uploads {
		s.log.leave(u)
	}
}

// leave ends one use of u. The caller holds mu.
func (l *ValueLog) leave(u *upload) {
	u.users--
	if u.users == 0 && l.live[u] {
		l.free(u)
		l.Dropped()
	}
}

func (l *ValueLog) free(u *upload) {
	if l.open == u {
		l.open = nil
	}
	l.queue = slices.DeleteFunc(l.queue, func(each *upload) bool { return each == u })
	delete(l.live, u)
	u.writer.Abort()
	if u.handle != nil {
		l.Output.Tables.Release(u.handle)
	}
	l.Namer.drop(u.ID)
}

// Run uploads objects until ctx ends or one fails for good.
func (l *ValueLog) Run(ctx context.Context) error { return l.pump.Run(ctx, l.take) }

// take returns the next object's upload if it is due, or else how long to wait.
func (l *ValueLog) take() (wal.Upload, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 || l.sending >= l.Log.Window || l.queue[0] == l.open && !l.open.wanted {
		return nil, time.Hour
	}
	u := l.queue[0]
	// A full object stands for a table that the flush would write. Any other counts against
	// the WAL's cap on PUTs, of which the slots keep at least half.
	if u == l.open {
		if wait := time.Until(l.nextPut); wait > 0 {
			return nil, wait
		}
		l.open, l.nextPut = nil, time.Now().Add(2*l.Log.Gap)
		l.Log.Charge()
	}
	data, info := u.writer.Finish()
	l.queue, l.lastSize, u.Size = l.queue[1:], min(len(data), l.Settings.TableSize), info.Size
	u.handle = l.Output.Tables.Open(u.Meta())
	u.users++
	l.sending++
	return func(ctx context.Context) error { return l.upload(ctx, u, data) }, 0
}

func (l *ValueLog) upload(ctx context.Context, u *upload, data []byte) error {
	err := l.Log.Persist(ctx, "write large values", func() error {
		_, err := l.Output.Store.Put(ctx, u.ID.Name(), data, objstore.Condition{})
		return err
	})
	if err == nil {
		close(u.stored)
		u.handle.Seed(data)
	}
	offheap.Free(data)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sending--
	l.leave(u)
	l.pump.Poke()
	return err
}

// Close frees all that the log holds, and ends every Wait. Run has returned, and the
// writer will commit no further mark.
func (l *ValueLog) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.live == nil {
		return
	}
	for u := range l.live {
		l.free(u)
	}
	l.live = nil
	close(l.stopped)
}
