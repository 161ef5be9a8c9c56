package wal

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// On a store that can append, a slot grows. It is then a series of records, each of which
// holds one group of batches, and says how long it is and at what offset it belongs.
//
//   - The first record is stored by a Put, so it is whole or absent.
//   - The writer appends a record only once the one before is durable, and begins a slot only
//     once the one before is complete. So only a stream's very last record can be torn.
//   - The slot ends before the first bytes that are not the record due there. Bytes never
//     change, so a record that one reader has found is found by every later one.
//   - A successor appends a few random bytes, the fence. Whatever the writer appends after
//     them is out of place, which both it and every reader can tell.

// A record begins with its length, its offset and its mark.
const markStart, placeSize = 16, 24

// A mark is random, and the same in all the records of a stream. No value can foresee it,
// so none can pass for a record.
type mark [placeSize - markStart]byte

// A Cursor is where the reading of a stream goes on.
type Cursor struct {
	layout.Position
	Offset int64  // not zero within a growing slot
	After  kv.Seq // the last batch before that offset
	mark   mark
}

// For returns c if it lies within the slot at p, and otherwise the start of that slot.
func (c Cursor) For(p layout.Position) Cursor {
	if c.Position == p {
		return c
	}
	return Cursor{Position: p}
}

// Next returns the place after s, which is within its slot if that may have grown since.
func (s *Slot) Next() Cursor {
	if s.Grows {
		return Cursor{s.Position(), s.Offset + int64(len(s.stored)), s.Last(), s.mark}
	}
	return Cursor{Position: layout.Position{Epoch: s.Epoch, Slot: s.Slot + 1}}
}

// HasRecords reports whether stored bytes are those of a growing slot.
func HasRecords(data []byte) bool { return bytes.HasPrefix(data, []byte(frame.Record)) }

// decodeRecord decodes the record with which data begins, wherever that belongs.
func decodeRecord(name string, data []byte) (*Slot, error) {
	const least = frame.HeaderSize + placeSize + frame.TrailerSize
	if len(data) < least {
		return nil, kv.Corrupt(name, errors.New("a record is cut short"))
	}
	size := binary.LittleEndian.Uint64(data[frame.HeaderSize:])
	if size < least || size > uint64(len(data)) {
		return nil, kv.Corrupt(name, errors.New("a record has the wrong length"))
	}
	payload, err := frame.Open(name, frame.Record, data[:size])
	if err != nil {
		return nil, err
	}
	s, err := decodePayload(name, payload[placeSize:])
	if err != nil {
		return nil, err
	}
	s.Grows, s.Offset, s.stored = true, int64(binary.LittleEndian.Uint64(payload[8:])), data[:size]
	s.mark = mark(payload[markStart:])
	if s.Seal || s.Offset < 0 {
		return nil, kv.Corrupt(name, errors.New("malformed record"))
	}
	return s, nil
}

// decodeRecords adds to s the records that follow its own. Data begins where s does.
func (s *Slot) decodeRecords(data []byte) error {
	for {
		due, rest := s.Next(), data[len(s.stored):]
		r, err := decodeRecord(s.name, rest)
		if err != nil || r.Offset != due.Offset {
			return checkTorn(s.name, rest, due)
		}
		if r.First != due.After+1 || r.mark != due.mark || s.Batches > 0 && r.KeyID != s.KeyID {
			return kv.Corrupt(s.name, fmt.Errorf("the record at byte %d does not follow the one before it", due.Offset))
		}
		s.KeyID, s.Batches, s.groups = r.KeyID, s.Batches+r.Batches, append(s.groups, r.groups...)
		s.stored, s.size, s.unproven = data[:len(s.stored)+len(r.stored)], s.size+r.size, r.Offset
	}
}

// checkTorn makes sure that rest, the bytes from due on, hides no durable record. A
// record that belongs further on proves that the one that is due was once whole.
func checkTorn(name string, rest []byte, due Cursor) error {
	const before = frame.HeaderSize + markStart
	for ; len(rest) > before; rest = rest[1:] {
		i := bytes.Index(rest[before:], due.mark[:])
		if i < 0 {
			break
		}
		rest = rest[i:]
		if r, err := decodeRecord(name, rest); err == nil && r.Offset > due.Offset {
			return kv.Corrupt(name, fmt.Errorf("the record at byte %d is damaged", due.Offset))
		}
	}
	return nil
}

// getRest returns the records from c on, which may be none, or nil if the slot is missing.
func (f Folder) getRest(ctx context.Context, c Cursor) (*Slot, error) {
	name := f.Database.Slot(c.Position)
	data, err := f.Store.Tail(ctx, name, c.Offset)
	switch {
	case errors.Is(err, objstore.ErrNotExist):
		return nil, nil
	case errors.Is(err, objstore.ErrShort): // GC took the slot, and a replaced writer has put its start back
		return nil, f.Missing(c.Position)
	case err != nil:
		return nil, err
	}
	s := &Slot{Header: Header{Database: f.Database, Epoch: c.Epoch, Slot: c.Slot, First: c.After + 1}, Grows: true, Offset: c.Offset, mark: c.mark, name: name}
	if err := s.decodeRecords(data); err != nil {
		return nil, err
	}
	return s, nil
}

// secure makes sure that the last record of s is durable. Its writer may be about to sync it,
// or may have died first.
func (f Folder) secure(ctx context.Context, s *Slot) error {
	if s.unproven == 0 || !f.Store.Traits().Appends {
		return nil
	}
	_, err := f.Store.Tail(ctx, s.name, s.unproven)
	if errors.Is(err, objstore.ErrNotExist) || errors.Is(err, objstore.ErrShort) {
		return nil // GC takes only what has been flushed
	}
	return err
}

// fence stops the slot at p from growing.
func (f Folder) fence(ctx context.Context, p layout.Position) error {
	store := f.Store
	if traits := store.Traits(); !traits.Appends {
		if !strings.HasPrefix(traits.URL, "file:") {
			return nil // its writer is out of reach, and stops at the seal
		}
		// A wrapper hides that the folder can append, but the writer may have no such wrapper.
		folder, err := objstore.Open(ctx, traits.URL)
		if err != nil {
			return err
		}
		store = objstore.NewClient(folder, objstore.ClientOptions{})
		defer store.Close()
	}
	noise := layout.NewID()
	err := store.Append(ctx, f.Database.Slot(p), noise[:], objstore.Anywhere)
	if errors.Is(err, objstore.ErrNotExist) {
		return f.Missing(p)
	}
	return err
}
