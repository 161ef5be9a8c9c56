package db

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/slatekv/slatekv/internal/read"
)

// Has reports whether key has a row. It fetches a large value only if merge operands lie
// on top of it.
func (r *reads) Has(ctx context.Context, key []byte) (bool, error) {
	snap, _, err := r.findValue(ctx, key, ReadOptions{})
	if errors.Is(err, ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	snap.Release()
	return true, nil
}

// A ValueReader reads one value as a file is read: it has the methods Size, ReadAt, Read
// and Seek, and so suits http.ServeContent. Of a large value it fetches only the parts
// that are read. Like a cursor, it shows the moment when it was made, and keeps that
// moment's memory and tables until it is closed.
type ValueReader struct {
	*io.SectionReader
	source *valueSource
}

// OpenValue returns a reader of the value of key, or ErrNotFound. The context applies to
// all its calls. The caller closes it.
func (r *reads) OpenValue(ctx context.Context, key []byte, o *ReadOptions) (*ValueReader, error) {
	snap, found, err := r.findValue(ctx, key, value(o))
	if err != nil {
		return nil, err
	}
	source := &valueSource{ctx: ctx, snap: snap, value: found, listed: r.cursors.add(nil)}
	return &ValueReader{io.NewSectionReader(source, 0, int64(found.Size)), source}, nil
}

// findValue returns key's value, and the hold that keeps it readable.
func (r *reads) findValue(ctx context.Context, key []byte, o ReadOptions) (_ read.Snapshot, _ *read.Value, err error) {
	defer r.monitor.Gets.Start().End(&err)
	if err := checkRead(ctx, key); err != nil {
		return read.Snapshot{}, nil, err
	}
	for retried := false; ; retried = true {
		snap, err := r.source.snapshot(ctx, key, o.Durable)
		if err != nil {
			return read.Snapshot{}, nil, err
		}
		found, err := snap.Value(ctx, key, o.NoCache)
		if err == nil {
			return snap, found, nil
		}
		snap.Release()
		if retried || !r.refreshed(ctx, err) {
			return read.Snapshot{}, nil, err
		}
	}
}

// Close releases the reader. It may be called more than once, and returns nil.
func (v *ValueReader) Close() error {
	s := v.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.value != nil {
		s.value = nil
		s.snap.Release()
		s.listed.remove()
	}
	return nil
}

// A valueSource is the io.ReaderAt beneath a ValueReader.
type valueSource struct {
	ctx    context.Context
	listed listing

	mu    sync.RWMutex
	snap  read.Snapshot
	value *read.Value // nil once closed
}

func (s *valueSource) ReadAt(dst []byte, off int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.value == nil {
		return 0, ErrClosed
	}
	return s.value.ReadAt(s.ctx, dst, off)
}
