// Package wal is the write-ahead log: a stream of numbered slots for each
// writer, each slot one object that holds a group of batches or a seal. On a
// folder a slot grows by further groups: see record.go.
package wal

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// A Header is the part of a slot that is never encrypted.
type Header struct {
	Database layout.ID
	Epoch    layout.Epoch
	Slot     layout.Slot
	Durable  layout.Slot // every slot below this was in the store when this one closed
	First    kv.Seq      // of its first batch; the others follow without a gap
	Batches  uint32
	Seal     bool // it holds nothing, and stops its stream
	Boundary bool // its first batch starts a memtable
	Salt     crypt.Salt
	KeySize  uint8 // the length of the key's name, which follows
}

// Position returns the slot's place in the WAL.
func (h *Header) Position() layout.Position { return layout.Position{Epoch: h.Epoch, Slot: h.Slot} }

// Last returns the sequence number of the slot's last batch.
func (h *Header) Last() kv.Seq { return h.First + kv.Seq(h.Batches) - 1 }

var (
	headerSize = binary.Size(Header{})
	sealSize   = int64(frame.HeaderSize + headerSize + frame.TrailerSize)
)

// IsSeal reports whether a slot of this stored size is a seal.
func IsSeal(size int64) bool { return size == sealSize }

// A Slot is a decoded slot, or some neighbouring records of one that grows. The header then
// counts the batches of them all.
type Slot struct {
	Header
	KeyID  crypt.KeyID
	Grows  bool  // it is made of records, and its slot may have more
	Offset int64 // of the first of those

	name     string
	mark     mark
	stored   []byte
	groups   []group
	size     int
	unproven int64             // the offset of its last record, which may not be durable unless that is zero
	loaded   []batch.Committed // set by Folder.Load
}

// A group is batches that were stored, and encrypted, together.
type group struct {
	batches uint32
	salt    crypt.Salt
	body    []byte
}

// Size returns the size of the slot's batches, with any values that have been loaded.
func (s *Slot) Size() int { return s.size }

// Stored returns the slot's name and stored form, which [Decode] takes.
func (s *Slot) Stored() (name string, data []byte) { return s.name, s.stored }

// Decode checks the named slot against its checksums and its name. Of a slot that
// grows, data may be any part that begins with a whole record.
func Decode(name string, data []byte) (*Slot, error) {
	if HasRecords(data) {
		s, err := decodeRecord(name, data)
		if err == nil {
			err = s.decodeRecords(data)
		}
		if err != nil {
			return nil, err
		}
		return s, nil
	}
	payload, err := frame.Open(name, frame.Slot, data)
	if err != nil {
		return nil, err
	}
	s, err := decodePayload(name, payload)
	if err == nil {
		s.stored = data
	}
	return s, err
}

func decodePayload(name string, payload []byte) (*Slot, error) {
	s := &Slot{name: name}
	n, err := binary.Decode(payload, binary.LittleEndian, &s.Header)
	if err != nil || len(payload) < n+int(s.KeySize) || s.Seal != (s.Batches == 0) {
		return nil, kv.Corrupt(name, errors.New("malformed header"))
	}
	if actual := s.Database.Slot(s.Position()); actual != name {
		return nil, kv.Corrupt(name, errors.New("it holds the content of "+actual))
	}
	body := payload[n+int(s.KeySize):]
	s.KeyID, s.groups, s.size = crypt.KeyID(payload[n:n+int(s.KeySize)]), []group{{s.Batches, s.Salt, body}}, len(body)
	return s, nil
}

// Each passes the slot's batches to f in order. The bytes of their operations
// are never reused, so f may keep them. Unless the slot came from [Folder.Load] or
// [Folder.Read], some operations may be separated.
func (s *Slot) Each(keys *crypt.Keyring, f func(*batch.Committed)) error {
	if s.loaded != nil {
		for _, b := range s.loaded {
			f(&b)
		}
		return nil
	}
	var b batch.Committed
	seq := s.First
	for _, g := range s.groups {
		body, err := g.open(keys, s.KeyID)
		if err != nil {
			return err
		}
		for range g.batches {
			if body, err = b.Decode(body); err != nil {
				return kv.Corrupt(s.name, err)
			}
			b.Seq, seq = seq, seq+1
			f(&b)
		}
	}
	return nil
}

func (g group) open(keys *crypt.Keyring, key crypt.KeyID) ([]byte, error) {
	if key == "" {
		return g.body, nil
	}
	cipher, err := crypt.New(keys, key, g.salt)
	if err != nil {
		return nil, err
	}
	return cipher.Open(nil, g.body, 0)
}

// headerStart returns where the header lies in a slot or a record.
func headerStart(magic frame.Magic) int {
	if magic == frame.Record {
		return frame.HeaderSize + placeSize
	}
	return frame.HeaderSize
}

// begin appends to an empty dst the room for a header, which finish fills in.
func begin(dst []byte, magic frame.Magic, key crypt.KeyID) []byte {
	room := headerStart(magic) - frame.HeaderSize + headerSize
	return append(append(frame.Begin(dst, magic), make([]byte, room)...), key...)
}

// trailerRoom is the spare capacity with which finish works in place.
const trailerRoom = crypt.Overhead + frame.TrailerSize

// finish completes a slot, or a record that belongs at offset.
func finish(data []byte, h *Header, offset int64, m mark, keys *crypt.Keyring, key crypt.KeyID) ([]byte, error) {
	header := headerStart(frame.Magic(data[:len(frame.Record)]))
	h.KeySize = uint8(len(key))
	if key != "" {
		h.Salt = crypt.Salt(layout.NewID())
		cipher, err := crypt.New(keys, key, h.Salt)
		if err != nil {
			return nil, err
		}
		start := header + headerSize + len(key)
		data = cipher.Seal(data[:start], data[start:], 0)
	}
	if HasRecords(data) {
		binary.LittleEndian.PutUint64(data[frame.HeaderSize:], uint64(len(data)+frame.TrailerSize))
		binary.LittleEndian.PutUint64(data[frame.HeaderSize+8:], uint64(offset))
		copy(data[frame.HeaderSize+markStart:], m[:])
	}
	if _, err := binary.Encode(data[header:], binary.LittleEndian, h); err != nil {
		return nil, err
	}
	return frame.End(data), nil
}

// A Folder is where one database keeps its slots.
type Folder struct {
	Store    *objstore.Client
	Database layout.ID
	Values   *objstore.Client // holds the value objects, and is the database's own store
	Keyring  *crypt.Keyring
}

// Get returns the slot at p, or nil if there is none.
func (f Folder) Get(ctx context.Context, p layout.Position) (*Slot, error) {
	name := f.Database.Slot(p)
	object, err := f.Store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	slot, err := Decode(name, object.Data)
	if err != nil {
		return nil, err
	} else if slot.Offset != 0 {
		return nil, kv.Corrupt(name, errors.New("its first records are missing"))
	}
	if err := f.secure(ctx, slot); err != nil {
		return nil, err
	}
	return slot, nil
}

// Missing is the error for a slot that was durable and is no longer there. It
// matches objstore.ErrNotExist, because GC may be the cause: ask the manifest.
func (f Folder) Missing(p layout.Position) error {
	return kv.Corrupt(f.Database.Slot(p), objstore.ErrNotExist)
}
