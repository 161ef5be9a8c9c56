package build

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

// keysPerPart is the fewest keys that are worth a core of their own.
const keysPerPart = 4096

// AddMemtable writes all of mem as the builder's only content. If cut is not nil, mem
// has no range deletes, and no table will span that key.
//
// A memtable that fills several tables is divided among the cores, as far as memory allows.
// But the program's hooks are supervised on one goroutine, so they rule that out.
func (b *Builder) AddMemtable(mem *memtable.Memtable, cut []byte) error {
	size, parts := b.Settings.TableSize, 1
	most := min(runtime.GOMAXPROCS(0), 1+int(mem.Payload())/max(size, 1), mem.Keys()/keysPerPart)
	if !b.Hooks.BuiltIn() {
		most = 1
	}
	for parts < most && b.Output.Room.Take(size) {
		defer b.Output.Room.Return(size)
		parts++
	}
	if parts == 1 {
		return b.addRange(mem, kv.Range{}, cut)
	}
	group, ctx := errgroup.WithContext(b.ctx)
	builders := make([]*Builder, parts)
	for i, keys := range mem.Divide(parts) {
		part := New(ctx, b.Options)
		defer part.Release()
		part.values.inherited, part.values.staged = b.values.inherited, b.values.staged
		part.census.keyBytes /= parts
		builders[i] = part
		group.Go(func() (err error) {
			defer hook.Catch(&err)
			if err = part.addRange(mem, keys, cut); err == nil {
				_, err = part.Finish()
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, part := range builders {
		b.adopt(part)
	}
	return nil
}

func (b *Builder) addRange(mem *memtable.Memtable, keys kv.Range, cut []byte) error {
	b.Expect = mem.Size()
	b.DeleteRanges(mem.Deleted().Within(keys))
	var it memtable.Iterator
	it.Init(mem, memtable.Latest, keys, false)
	it.Operator = b.Hooks.Operator
	defer it.Close()
	it.Seek(nil)
	for e := it.Next(); e != nil; e = it.Next() {
		if e.Kind == kv.Tombstone && b.Beneath != nil && !b.Beneath(e.Key) {
			continue
		}
		if cut != nil && !kv.Below(e.Key, cut) {
			if err := b.Cut(); err != nil {
				return err
			}
			cut = nil
		}
		if err := b.Add(e); err != nil {
			return err
		}
	}
	return nil
}

// adopt takes over the tables of a finished builder, which follow its own.
func (b *Builder) adopt(part *Builder) {
	b.tables, b.deletes = append(b.tables, part.tables...), append(b.deletes, part.deletes...)
	b.census.keys.items = append(b.census.keys.items, part.census.keys.items...)
	b.written += part.written
	b.open, part.open = append(b.open, part.open...), nil
}
