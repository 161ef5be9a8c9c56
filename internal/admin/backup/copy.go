package backup

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// copyTables sends the tables and value objects of image that the destination lacks, and gives all
// of them the names that they have there.
func (j *job) copyTables(ctx context.Context, image *manifest.State) error {
	sizes := map[string]int64{}
	for attrs, err := range j.dst.Store.ListAll(ctx, j.base.ID.Tables()) {
		if err != nil {
			return err
		}
		sizes[attrs.Name] = attrs.Size
	}
	// A copy that has gone missing is sent again under its old name, which mends older versions too.
	names := map[sst.Tag]layout.TableID{}
	for t := range j.base.Objects() {
		names[t.Tag] = t.ID
	}
	distinct := map[sst.Tag]*manifest.TableMeta{}
	for t := range image.Objects() {
		distinct[t.Tag] = t
	}
	var todo []*manifest.TableMeta
	for _, t := range slices.SortedFunc(maps.Values(distinct), func(a, b *manifest.TableMeta) int { return slices.Compare(a.Tag[:], b.Tag[:]) }) {
		j.report.Tables, j.report.Bytes = j.report.Tables+1, j.report.Bytes+t.Size
		if _, listed := names[t.Tag]; !listed && t.ID.Owner == j.base.ID { // it was built from the WAL just now
			names[t.Tag] = t.ID
		} else {
			names[t.Tag] = cmp.Or(names[t.Tag], j.nameOf(t))
			if sizes[names[t.Tag].Name()] == t.Size {
				continue
			}
			todo = append(todo, t)
		}
		j.report.Copied, j.report.CopiedBytes = j.report.Copied+1, j.report.CopiedBytes+t.Size
	}
	send := func(ctx context.Context, t *manifest.TableMeta) error { return j.copyTable(ctx, t, names[t.Tag]) }
	if err := j.Each(ctx, todo, send); err != nil {
		return err
	}
	for t := range image.Tables() {
		t.ID = names[t.Tag]
		t.EditValues(func(v *manifest.ValueObject) { v.ID = names[v.Tag] })
	}
	return nil
}

// nameOf names a copy. Whoever writes to that name, however late, writes the same bytes.
func (j *job) nameOf(t *manifest.TableMeta) layout.TableID {
	return layout.TableID{Owner: j.base.ID, Epoch: j.copies, Number: NumberOf(t.Tag), Values: t.ID.Values}
}

// NumberOf returns the number that any backup gives to its copy of the table with this tag.
func NumberOf(tag sst.Tag) layout.TableNumber {
	return layout.TableNumber(binary.BigEndian.Uint64(tag[:]) >> 1)
}

// copyTable sends the very bytes that it has verified.
func (j *job) copyTable(ctx context.Context, t *manifest.TableMeta, to layout.TableID) error {
	src := j.src.Conn
	reader := table.Open(table.Env{Store: src.StoreOf(t.ID.Owner), Keyring: src.Keyring}, t.ID.Name(), t.Info)
	defer reader.Close(false)
	data, err := reader.Verified(ctx)
	if err != nil {
		return src.Name("read", err)
	}
	defer offheap.Free(data)
	_, err = j.dst.Store.Put(ctx, to.Name(), data, objstore.Condition{})
	return err
}
