package collection

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A depth says how much of the store a pass lists, in search of objects that the
// manifest does not name.
type depth uint8

const (
	shallow depth = iota // nothing: the cost follows the garbage
	tables               // the tables, whose number follows the data
	all                  // also the WAL, which keeps a seal for every crash
)

// pass collects once. The order of its reads is what makes it safe: the listing,
// then the manifest, then the pins.
func (c *Collector) pass(ctx context.Context, d depth, dryRun bool) (result, error) {
	listed, err := c.survey(ctx, c.conn.Manifest.Latest(), d)
	if err != nil {
		return result{}, err
	}
	state, err := c.conn.Manifest.Read(ctx)
	if err != nil {
		return result{}, err
	}
	if err := store.CheckLive(state); err != nil {
		return result{}, err
	}
	if err := c.conn.Attach(ctx, state); err != nil {
		return result{}, err
	}
	var report result
	var ended []string
	var historyErr error // which holds up no other work
	if before := state; !dryRun {
		state, ended, historyErr = c.trim(ctx, state)
		report.edited = state != before
	}
	now := c.conn.Manifest.StoreTime()
	claims, held, err := c.claims(ctx, state, dryRun, &report)
	if err != nil {
		return report, err
	}
	g := unneeded(state, claims, now)
	if !state.Origin.Backup { // whose roles have no pins
		g.compactors = slices.DeleteFunc(slices.Clone(state.Compactors), func(r manifest.Role) bool { return r.Embedded || slices.Contains(held, r.Pin) })
	}
	abandoned := state.Writer.Restoring != 0 && !slices.Contains(held, state.Writer.Pin)
	if abandoned {
		g.restorer = state.Writer.Pin
	}
	report.again = len(g.checkpoints)+len(g.compactors) > 0 || abandoned || report.edited && c.limits(state).due(state)
	var sealed []string
	for _, stream := range g.streams {
		if stream.Sealed {
			sealed = append(sealed, state.ID.Stream(stream.Epoch))
		}
	}
	leftovers, err := list(ctx, c.conn.WAL().Store, sealed...)
	if err != nil {
		return report, err
	}
	stray, err := c.unarchived(ctx, state, strays(state, append(listed, leftovers...)))
	historyErr = cmp.Or(historyErr, err)
	if !report.hotList.IsZero() && c.untilExpiry(state, report.hotList) <= 0 {
		ended, report.hotList = append(ended, state.ID.HotList()), time.Time{}
	}
	for _, name := range ended {
		stray = append(stray, objstore.Attrs{Name: name})
	}
	own, log := doomed(state, &g, stray, &report)
	if dryRun {
		return report, historyErr
	}
	if err := c.remove(ctx, state, &g, own, log); err != nil {
		return report, err
	}
	c.conn.Monitor.Collected.Add(int64(len(own) + len(log)))
	c.conn.Monitor.CollectedBytes.Add(report.Bytes)
	if g.empty() {
		return report, historyErr
	}
	report.edited = true
	after, err := c.conn.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
		g.forget(s, now)
		return store.CheckLive(s)
	})
	if err != nil {
		return report, err
	}
	// Forgetting entries replaces the pages that held them.
	report.again = report.again || len(after.Superseded) > 0 && len(g.tables)+len(g.segments)+len(g.streams) > 0 && after.Flushed == state.Flushed
	return report, historyErr
}

func (c *Collector) survey(ctx context.Context, state *manifest.State, d depth) ([]objstore.Attrs, error) {
	if d == shallow {
		return nil, nil
	}
	listed, err := list(ctx, c.conn.Store, state.ID.Tables(), state.ID.Checkpoints())
	if err != nil || d == tables {
		return listed, err
	}
	if err := c.conn.Attach(ctx, state); err != nil {
		return nil, err
	}
	// The listing stops at the WAL that history keeps. What is astray among that is found later.
	archived := state.History.First < state.History.End
	for attrs, err := range c.conn.WAL().Store.ListAll(ctx, state.ID.WAL()) {
		if err != nil {
			return nil, err
		} else if o, ours := layout.Parse(attrs.Name); ours && archived && !o.Position.Before(state.History.Oldest.Replay) {
			break
		}
		listed = append(listed, attrs)
	}
	return listed, nil
}

func list(ctx context.Context, store *objstore.Client, prefixes ...string) (listed []objstore.Attrs, err error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, prefix := range prefixes {
		group.Go(func() error {
			for attrs, err := range store.ListAll(ctx, prefix) {
				if err != nil {
					return err
				}
				mu.Lock()
				listed = append(listed, attrs)
				mu.Unlock()
			}
			return nil
		})
	}
	err = group.Wait()
	return listed, err
}

// claims reads the pins, and revokes those that have lapsed.
func (c *Collector) claims(ctx context.Context, state *manifest.State, dryRun bool, report *result) (claims []pin.Claim, held []layout.ID, err error) {
	pins, hotList, err := pin.Survey(ctx, c.conn.Store, state.ID)
	if err != nil {
		return nil, nil, fmt.Errorf("read the pins: %w", err)
	}
	report.hotList = hotList
	for _, p := range pins {
		// Freeing space must not wait until this process has room to narrow its own pin.
		if claim, ours := c.pins.Owns(p.ID); ours {
			claims, held = append(claims, claim), append(held, p.ID)
			continue
		}
		gone := p.Lapsed
		if gone && !dryRun {
			if gone, err = pin.Revoke(ctx, c.conn.Store, p); err != nil {
				return nil, nil, err
			}
		}
		if !gone {
			held = append(held, p.ID)
		}
		switch {
		case gone:
			report.Pins++
			report.Objects = append(report.Objects, p.Name())
		case p.Lapsed:
			claims = append(claims, pin.Claim{}) // renewed just in time, with who knows what
		default:
			claims = append(claims, p.Claim)
		}
	}
	return claims, held, nil
}

// doomed names the objects to delete from the database's store and from the WAL's.
func doomed(state *manifest.State, g *garbage, stray []objstore.Attrs, report *result) (own, log []string) {
	stray = slices.DeleteFunc(stray, func(attrs objstore.Attrs) bool {
		o, _ := layout.Parse(attrs.Name)
		return state.Logs(o.Table, g.keptWAL)
	})
	for _, r := range g.tables {
		if r.ID.Owner == state.ID {
			stray = append(stray, objstore.Attrs{Name: r.ID.Name(), Size: r.Size})
		}
	}
	for _, p := range g.pages {
		stray = append(stray, objstore.Attrs{Name: state.ID.Page(p)})
	}
	seen := map[string]bool{}
	for _, attrs := range stray {
		if seen[attrs.Name] {
			continue
		}
		seen[attrs.Name] = true
		switch o, _ := layout.Parse(attrs.Name); o.Kind {
		case layout.SlotObject:
			log = append(log, attrs.Name)
		case layout.TableObject:
			report.Tables++
			report.Bytes += attrs.Size
			fallthrough
		default:
			own = append(own, attrs.Name)
		}
	}
	for _, segment := range g.segments {
		for slot := segment.From; slot < segment.To; slot++ {
			log = append(log, state.ID.Slot(layout.Position{Epoch: segment.Epoch, Slot: slot}))
		}
	}
	report.Slots, report.Checkpoints = len(log), len(g.checkpoints)
	report.Objects = slices.Concat(report.Objects, own, log)
	return own, log
}

func (c *Collector) remove(ctx context.Context, state *manifest.State, g *garbage, own, log []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.conn.Store.Delete(ctx, own) })
	group.Go(func() error { return c.conn.WAL().Store.Delete(ctx, log) })
	for _, a := range g.ancestors {
		group.Go(func() error { return Disown(ctx, c.conn, state.ID, a) })
	}
	return group.Wait()
}

// Disown drops the checkpoints that clone holds in an attached ancestor.
func Disown(ctx context.Context, conn *store.Conn, clone layout.ID, a manifest.Ancestor) error {
	object := manifest.Open(conn.StoreOf(a.ID), nil, nil).KeepFormat()
	_, err := object.Commit(ctx, 0, func(parent *manifest.State) error {
		before := len(parent.Checkpoints)
		parent.Checkpoints = slices.DeleteFunc(parent.Checkpoints, func(c manifest.Checkpoint) bool { return c.Holder == clone })
		if len(parent.Checkpoints) == before {
			return manifest.ErrUnchanged
		}
		return nil
	})
	if err != nil && !errors.Is(err, objstore.ErrNotExist) {
		return fmt.Errorf("release the tables of %s: %w", a.URL, err)
	}
	return nil
}
