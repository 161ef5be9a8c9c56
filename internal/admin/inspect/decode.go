package inspect

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// A Summarizer describes a state, and the processes that have these pins, at a glance.
type Summarizer[S any] func(*store.Conn, *manifest.State, []*pin.Stored) S

// Decode reads the named object and checks it. The name may leave out the
// database's ID. With that, it works even if the manifest is damaged.
func Decode[S any](ctx context.Context, conn *store.Conn, name string, summarize Summarizer[S]) (Object[S], error) {
	name, store, err := locate(ctx, conn, name)
	if err != nil {
		return Object[S]{}, err
	}
	stored, err := store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return Object[S]{}, fmt.Errorf("%w: there is no object %s", kv.ErrInvalid, name)
	} else if err != nil {
		return Object[S]{}, err
	}
	o := Object[S]{Name: name, Size: int64(len(stored.Data)), Modified: stored.Modified}
	switch parsed, _ := layout.Parse(name); parsed.Kind {
	case layout.TableObject:
		if parsed.Table.Values {
			o.Kind = "values"
			o.Values, err = decodeValues(name, stored.Data, conn.Keyring)
		} else {
			o.Kind = "table"
			o.Table, err = decodeTable(name, stored.Data, conn.Keyring)
		}
	case layout.SlotObject:
		o.Kind = "slot"
		o.Slot, err = decodeSlot(name, stored.Data, conn.Keyring)
	case layout.PinObject:
		o.Kind = "pin"
		o.Pin, err = decodePin(name, stored.Data)
	case layout.OperatorObject:
		o.Kind = "operator"
		_, err = frame.Open(name, frame.Operator, stored.Data)
	case layout.HotListObject:
		o.Kind = "hot list"
		_, err = frame.Open(name, frame.HotList, stored.Data)
	case layout.MarkerObject:
		o.Kind = "marker"
		_, err = frame.Open(name, frame.Marker, stored.Data)
	case layout.CheckpointObject:
		o.Kind = "checkpoint"
		var state *manifest.State
		if state, err = manifest.Decode(name, stored.Data, conn.Keyring); err == nil {
			o.State = describeState(conn, state, nil, summarize)
		}
	case layout.BaseObject:
		o.Kind = "base"
		_, err = frame.Open(name, frame.Manifest, stored.Data)
	case layout.ChapterObject:
		o.Kind = "chapter"
		_, err = manifest.DecodeChapter(name, stored.Data)
	case layout.PageObject:
		o.Kind = "page"
		_, err = frame.Open(name, frame.Page, stored.Data)
	default:
		o.Kind = "manifest"
		pins, _ := pin.List(ctx, conn.Store, conn.Manifest.Latest().ID) // a damaged pin must not hide the manifest
		state := conn.Manifest.Latest()
		o.State = describeState(conn, state, pins, summarize)
		for _, p := range state.Pages() {
			o.State.Pages = append(o.State.Pages, state.ID.Page(p))
		}
	}
	return o, err
}

// locate returns the full name of an object, and the store that should hold it.
func locate(ctx context.Context, conn *store.Conn, name string) (string, *objstore.Client, error) {
	object, full := layout.Parse(name)
	if _, short := layout.Parse(layout.ID{}.String() + "/" + name); !full && !short && name != layout.Manifest {
		return "", nil, fmt.Errorf("%w: %.200q is not the name of a database's object; inspect %s to see some", kv.ErrInvalid, name, layout.Manifest)
	}
	state, err := conn.Find(ctx)
	switch {
	case full && errors.Is(err, kv.ErrCorrupt):
		return name, conn.Store, nil
	case err != nil || name == layout.Manifest:
		return name, conn.Store, err
	case !full:
		name = state.ID.String() + "/" + name
		object, _ = layout.Parse(name)
	}
	var url string
	if object.Kind == layout.SlotObject || object.Kind == layout.MarkerObject {
		url = state.Settings.WALStore
	}
	for _, a := range state.Ancestors {
		if a.ID == object.Database {
			url = a.URL
		}
	}
	if url == "" {
		return name, conn.Store, nil
	}
	store, err := conn.OpenStore(ctx, url)
	return name, store, err
}

func describeState[S any](conn *store.Conn, state *manifest.State, pins []*pin.Stored, summarize Summarizer[S]) *State[S] {
	out := &State[S]{Summary: summarize(conn, state, pins), ReplayStart: state.ID.Slot(state.Replay)}
	for t := range state.Tables() {
		table := tableOf(t.ID.Name(), &t.Info)
		table.Keys, table.MaxSeq = KeysOf(t.Range()), max(t.MaxSeq, t.Seq)
		for _, use := range t.Values {
			table.Values = append(table.Values, Values{Name: use.ID.Name(), Size: use.Size, Used: use.Bytes, KeyID: use.KeyID})
		}
		out.Listed = append(out.Listed, table)
	}
	for _, r := range state.Retired {
		out.Retired = append(out.Retired, r.ID.Name())
	}
	for _, c := range state.Checkpoints {
		if c.Ready && !checkpoint.Held(&c) {
			out.Copies = append(out.Copies, state.ID.Checkpoint(c.ID))
		}
	}
	for _, each := range state.Streams {
		out.Streams = append(out.Streams, Stream{Epoch: each.Epoch, First: each.First, End: each.End, Open: each.Open, Sealed: each.Sealed})
	}
	return out
}

func tableOf(name string, in *sst.Info) Table {
	return Table{
		Name: name, Size: in.Size, MetaBytes: in.Size - in.MetaOffset, Keys: KeysOf(in.Bounds), Rows: in.Rows, Tombstones: in.Tombstones,
		Operands: in.Operands, Expiring: in.Expiring, RangeDeletes: in.RangeDeletes, MaxSeq: in.MaxSeq, KeyID: in.KeyID,
	}
}

func decodeTable(name string, data []byte, keys *crypt.Keyring) (*Table, error) {
	parsed, err := sst.Parse(data, keys)
	if err == nil {
		err = parsed.Verify(nil)
	}
	if errors.Is(err, kv.ErrCorrupt) {
		return nil, kv.Corrupt(name, err)
	} else if err != nil {
		return nil, err
	}
	t := tableOf(name, &parsed.Info)
	for _, r := range parsed.Deleted {
		t.Deleted = append(t.Deleted, KeysOf(r))
	}
	return &t, nil
}

func decodeValues(name string, data []byte, keys *crypt.Keyring) (*Values, error) {
	info, err := sst.DescribeValues(data)
	if err == nil {
		err = sst.VerifyValues(data, &info, keys)
	}
	if errors.Is(err, kv.ErrCorrupt) {
		return nil, kv.Corrupt(name, err)
	}
	return &Values{Name: name, Size: info.Size, KeyID: info.KeyID}, err
}

func decodeSlot(name string, data []byte, keys *crypt.Keyring) (*Slot, error) {
	slot, err := wal.Decode(name, data)
	if err != nil {
		return nil, err
	}
	out := &Slot{Epoch: slot.Epoch, Slot: slot.Slot, Seal: slot.Seal, Durable: slot.Durable, KeyID: slot.KeyID}
	if slot.Seal {
		return out, nil
	}
	out.First, out.Last = slot.First, slot.Last()
	if slot.KeyID != "" && (keys == nil || keys.Keys[slot.KeyID] == nil) {
		return out, nil
	}
	return out, slot.Each(keys, func(b *batch.Committed) {
		var counts [batch.DeleteRange + 1]int
		var op batch.Op
		for ops := b.Ops; ops.Next(&op); {
			counts[op.Verb]++
		}
		out.Batches = append(out.Batches, Batch{
			Seq: b.Seq, Time: b.Time.Std(), Bytes: len(b.Ops),
			Puts: counts[batch.Put], Deletes: counts[batch.Delete], Merges: counts[batch.Merge], RangeDeletes: counts[batch.DeleteRange],
		})
	})
}

func decodePin(name string, data []byte) (*Pin, error) {
	p, err := pin.Decode(name, data)
	if err != nil {
		return nil, err
	}
	holder := map[pin.Holder]string{pin.Reader: "reader", pin.Writer: "writer", pin.Compactor: "compactor"}[p.Holder]
	out := &Pin{Holder: holder, Lease: p.Lease, Revoked: p.Revoked}
	if p.Holder != pin.Compactor { // which keeps nothing
		out.From, out.Versions, out.After = p.From, p.Versions, p.After
	}
	return out, nil
}
