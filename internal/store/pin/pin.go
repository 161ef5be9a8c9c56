// Package pin tells GC what running processes may still read.
//
// A process writes its pin and then reads the manifest that it will use. GC
// reads the manifest and then the pins. So either GC sees the pin, or the
// process sees a manifest from which the garbage is already gone.
package pin

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/objstore"
)

// DefaultLease is how long a pin lasts without being renewed.
const DefaultLease = 5 * time.Minute

// A Holder is a kind of process. The numbers are stored.
type Holder uint8

// The kinds of holder.
const (
	Reader Holder = iota
	Writer
	Compactor
)

// A Pin is the content of a pin object.
type Pin struct {
	Database layout.ID
	ID       layout.ID
	Holder   Holder
	Lease    time.Duration
	Renewal  uint64 // rises with each write, so that no content recurs
	Revoked  bool
	Claim
}

// A Claim is what a pin keeps from GC. The zero Claim keeps everything.
type Claim struct {
	From     layout.Version   // the tables of this version and all later ones
	Versions []layout.Version // and of these earlier ones
	After    kv.Seq           // the WAL that holds later batches
}

// nothing is the claim of a process that only needs to be seen alive.
var nothing = Claim{From: math.MaxUint64, After: math.MaxUint64}

// Covers reports whether c keeps a table that was listed from version added up
// to, but not in, version removed.
func (c Claim) Covers(added, removed layout.Version) bool {
	return c.From < removed || slices.ContainsFunc(c.Versions, func(v layout.Version) bool { return added <= v && v < removed })
}

func (c Claim) equal(o Claim) bool {
	return c.From == o.From && c.After == o.After && slices.Equal(c.Versions, o.Versions)
}

func pinFields(c *record.Codec, p *Pin) {
	record.ID(c, 1, &p.Database)
	record.ID(c, 2, &p.ID)
	record.Int(c, 3, &p.Holder)
	record.Int(c, 4, &p.Lease)
	record.Int(c, 5, &p.Renewal)
	record.Bool(c, 6, &p.Revoked)
	record.Int(c, 7, &p.From)
	record.List(c, 8, &p.Versions, func(c *record.Codec, v *layout.Version) { record.Int(c, 1, v) })
	record.Int(c, 9, &p.After)
}

// Name returns the name of the pin's object.
func (p *Pin) Name() string { return p.Database.Pin(p.ID) }

func (p *Pin) encode() []byte { return frame.Wrap(frame.Pin, record.Encode(nil, p, pinFields)) }

// Decode reads the named pin.
func Decode(name string, data []byte) (p Pin, err error) {
	payload, err := frame.Open(name, frame.Pin, data)
	if err != nil {
		return p, err
	}
	if err := record.Decode(payload, &p, pinFields); err != nil {
		return p, kv.Corrupt(name, err)
	}
	if p.Name() != name {
		return p, kv.Corrupt(name, errors.New("it holds the content of "+p.Name()))
	}
	return p, nil
}

// A Stored pin is a pin as it was found in the store.
type Stored struct {
	Pin
	Ends   time.Time // of its lease, by the store's clock
	Lapsed bool      // its lease has ended, or its holder is known to be dead

	version objstore.Version
}

// Read returns a pin, or nil if there is none.
func Read(ctx context.Context, store objstore.Store, database, id layout.ID) (*Stored, error) {
	name := database.Pin(id)
	object, err := store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p, err := Decode(name, object.Data)
	if err != nil {
		return nil, err
	}
	ends := object.Modified.Add(p.Lease).Add(time.Second) // stores round to the second
	lapsed := p.Revoked || object.Now.After(ends) || objstore.Vacant(store, name)
	return &Stored{p, ends, lapsed, object.Version}, nil
}

// List returns every pin of a database. It fails if one cannot be read.
func List(ctx context.Context, store *objstore.Client, database layout.ID) ([]*Stored, error) {
	pins, _, err := Survey(ctx, store, database)
	return pins, err
}

// Survey is like List. It also returns when the hot list, which lies among the pins, was stored,
// or the zero time if there is none.
func Survey(ctx context.Context, store *objstore.Client, database layout.ID) (pins []*Stored, hotList time.Time, err error) {
	var ids []layout.ID
	for attrs, err := range store.ListAll(ctx, database.Pins()) {
		if err != nil {
			return nil, hotList, err
		}
		if o, ok := layout.Parse(attrs.Name); o.Kind == layout.HotListObject {
			hotList = attrs.Modified
		} else if ok {
			ids = append(ids, o.ID)
		}
	}
	pins = make([]*Stored, len(ids))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i, id := range ids {
		group.Go(func() (err error) {
			pins[i], err = Read(ctx, store, database, id)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, hotList, err
	}
	return slices.DeleteFunc(pins, func(p *Stored) bool { return p == nil }), hotList, nil
}

// Revoke removes a lapsed pin. It reports false if the holder renewed it first,
// in which case its claim is unknown. Stores cannot be trusted to delete on a
// condition, so the race is settled by a write. A full store takes no write, from the
// holder either, so there the pin is just deleted.
func Revoke(ctx context.Context, store objstore.Store, p *Stored) (bool, error) {
	if !p.Revoked {
		revoked := p.Pin
		revoked.Revoked = true
		_, err := store.Put(ctx, p.Name(), revoked.encode(), objstore.Condition{Match: p.version})
		if errors.Is(err, objstore.ErrCondition) {
			now, err := Read(ctx, store, p.Database, p.ID)
			if err != nil || now != nil && !now.Revoked {
				return false, err
			}
		} else if err != nil && !errors.Is(err, objstore.ErrFull) {
			return false, err
		}
	}
	return true, store.Delete(ctx, []string{p.Name()})
}
