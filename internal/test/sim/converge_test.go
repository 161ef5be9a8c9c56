package sim

import (
	"context"
	"slices"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// converge opens the database once more, on a healthy store. It learns the fate of
// every write, and demands that writes succeed, compaction catch up and garbage go.
func (w *world) converge() {
	p := w.spawn(w.dice.fork(), "heir")
	defer p.exit()
	o := p.writerOptions()
	o.NoUpkeep, o.PollInterval = false, longestPoll
	c := p.open(o)
	if c == nil {
		return
	}
	c.judge()
	c.readAll()
	c.write(false)
	c.try("flush", c.db.Flush)
	for start := time.Now(); !w.failed(); time.Sleep(longestPoll) {
		if s := c.db.Stats(); s.CompactionDebt == 0 && (s.GarbageBytes == 0 || len(w.relics) > 0) {
			break
		} else if time.Since(start) > 10*time.Minute {
			w.failf("upkeep does not catch up: %+v", s)
		}
	}
	if p.dice.oneIn(3) {
		p.awaitErasure()
	}
	c.readAll()
	if w.moody {
		for _, key := range touchy {
			c.readTouchy(key)
		}
	}
	c.close(c.db.Close)

	time.Sleep(checkpoint.Provisional + longestLease) // for all that the dead have held
	if len(w.relics) > 0 {
		p.collect(w.url)
		p.clearRelics()
	}
	p.outliveHistory()
	p.undergo()
	p.verify(w.url)
	if p.collect(w.url) {
		p.checkNoGarbage()
	}
	if c, r := p.openReader(p.options()); c != nil {
		c.readAll()
		c.try("close", r.Close)
	}
}

// judge asks for the fate of every number that the history mentions, and reads the
// registers for the last time.
func (c *client) judge() {
	c.lost = map[db.Seq]bool{}
	for _, v := range c.verdicts {
		c.lost[v.seq] = false
	}
	for _, w := range c.writes {
		c.lost[w.seq] = false
	}
	for _, a := range c.accesses {
		c.lost[a.unknown] = false
	}
	for seq := range c.lost {
		c.lost[seq], _ = c.await(seq)
	}
	for _, key := range registers {
		c.try("read "+key, func(ctx context.Context) error {
			called := c.tick()
			found, err := get(ctx, c.db, key, nil)
			c.accesses = append(c.accesses, access{by: c.handle, called: called, returned: c.tick(), key: key, old: found.value})
			return err
		})
	}
}

func (p *process) readManifest(ctx context.Context) (*manifest.State, error) {
	store, err := p.stores(ctx, p.url)
	if err != nil {
		return nil, err
	}
	return manifest.Open(store, p.options().Keyring, nil).Read(ctx)
}

// checkNoGarbage makes sure that the store holds only the live tables and the seals.
func (p *process) checkNoGarbage() {
	p.call(patient, "list the store", func(ctx context.Context) error {
		state, err := p.readManifest(ctx)
		if err != nil {
			return err
		}
		if n := len(state.Retired) + len(state.Segments) + len(state.Checkpoints); n > 0 {
			p.failf("the manifest still lists garbage: %+v %+v %+v", state.Retired, state.Segments, state.Checkpoints)
		}
		for _, url := range []string{p.url, p.URLOf("wal")} {
			store, err := p.stores(ctx, url)
			if err != nil {
				return err
			}
			for attrs, err := range objstore.NewClient(store, objstore.ClientOptions{}).ListAll(ctx, state.ID.String()) {
				if err != nil {
					return err
				}
				o, _ := layout.Parse(attrs.Name)
				if seal := o.Kind == layout.SlotObject && wal.IsSeal(attrs.Size); !seal && o.Kind != layout.MarkerObject && o.Kind != layout.HotListObject && !state.Lists(o.Table) && !slices.Contains(state.Pages(), o.Page) &&
					(len(state.Bases) != 1 || o.Page != state.Bases[0].Name()) {
					p.failf("GC has left %s", attrs.Name)
				}
			}
		}
		return nil
	})
}
