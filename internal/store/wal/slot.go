// Package wal is the write-ahead log: a stream of numbered slots for each
// writer, each slot one object that holds a group of batches or a seal.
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

// A Slot is a decoded slot.
type Slot struct {
	Header
	KeyID crypt.KeyID

	name         string
	stored, body []byte
	loaded       []batch.Committed // set by Folder.Load
	valueBytes   int               // that Load has put in those
}

// Size returns the size of the slot's batches, with any values that have been loaded.
func (s *Slot) Size() int { return len(s.body) + s.valueBytes }

// Stored returns the slot's name and stored form, which [Decode] takes.
func (s *Slot) Stored() (name string, data []byte) { return s.name, s.stored }

// Decode checks the named slot against its checksum and its name.
func Decode(name string, data []byte) (*Slot, error) {
	payload, err := frame.Open(name, frame.Slot, data)
	if err != nil {
		return nil, err
	}
	s := &Slot{name: name, stored: data}
	n, err := binary.Decode(payload, binary.LittleEndian, &s.Header)
	if err != nil || len(payload) < n+int(s.KeySize) || s.Seal != (s.Batches == 0) {
		return nil, kv.Corrupt(name, errors.New("malformed header"))
	}
	if actual := s.Database.Slot(s.Position()); actual != name {
		return nil, kv.Corrupt(name, errors.New("it holds the content of "+actual))
	}
	s.KeyID, s.body = crypt.KeyID(payload[n:n+int(s.KeySize)]), payload[n+int(s.KeySize):]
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
	body := s.body
	if s.KeyID != "" {
		cipher, err := crypt.New(keys, s.KeyID, s.Salt)
		if err != nil {
			return err
		}
		if body, err = cipher.Open(nil, body, 0); err != nil {
			return err
		}
	}
	var b batch.Committed
	for i := range s.Batches {
		var err error
		if body, err = b.Decode(body); err != nil {
			return kv.Corrupt(s.name, err)
		}
		b.Seq = s.First + kv.Seq(i)
		f(&b)
	}
	return nil
}

// begin appends to an empty dst the room for a header, which finish fills in.
func begin(dst []byte, key crypt.KeyID) []byte {
	return append(append(frame.Begin(dst, frame.Slot), make([]byte, headerSize)...), key...)
}

// trailerRoom is the spare capacity with which finish works in place.
const trailerRoom = crypt.Overhead + frame.TrailerSize

func finish(data []byte, h *Header, keys *crypt.Keyring, key crypt.KeyID) ([]byte, error) {
	h.KeySize = uint8(len(key))
	if key != "" {
		h.Salt = crypt.Salt(layout.NewID())
		cipher, err := crypt.New(keys, key, h.Salt)
		if err != nil {
			return nil, err
		}
		start := frame.HeaderSize + headerSize + len(key)
		data = cipher.Seal(data[:start], data[start:], 0)
	}
	if _, err := binary.Encode(data[frame.HeaderSize:], binary.LittleEndian, h); err != nil {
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
	return Decode(name, object.Data)
}

// Missing is the error for a slot that was durable and is no longer there. It
// matches objstore.ErrNotExist, because GC may be the cause: ask the manifest.
func (f Folder) Missing(p layout.Position) error {
	return kv.Corrupt(f.Database.Slot(p), objstore.ErrNotExist)
}
