package collection

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const (
	// chaptersPerPass bounds the chapters that one pass ends, or archives.
	chaptersPerPass = 64
	// diskShare is the part of a disk that history may take: one in so many bytes.
	diskShare = 10
	// entryBytes turns the unit of the manifest's pages into the number of entries that history may
	// have there before it is archived.
	entryBytes = 128
)

// limits say how much history may stay.
type limits struct {
	now    kv.Time // the store's
	excess int64   // the bytes that must go, however young they are
	listed int     // the entries that the manifest may hold
}

func (c *Collector) limits(s *manifest.State) limits {
	l := limits{now: c.conn.Manifest.StoreTime(), listed: manifest.PageUnit(c.conn.URL()) / entryBytes}
	if _, onDisk := objstore.Room(c.conn.Store); !onDisk {
		return l
	}
	held, wal := s.HistoryBytes()
	if s.Settings.WALStore == "" {
		held += wal
	}
	if capacity := c.conn.Store.Traits().Capacity; capacity > 0 {
		l.excess = held - capacity/diskShare
	}
	if c.conn.Monitor.IsShort() && c.conn.Monitor.Shortages() != c.shortages.Load() {
		l.excess = max(l.excess, (held+3)/4)
	}
	return l
}

// ended reports whether a chapter that begins with full has had its time. Ends is the time of
// the next chapter, or zero if there is none.
func (l limits) ended(s *manifest.State, full *manifest.Base, ends kv.Time) bool {
	if claimed := s.Writer.Restoring; claimed != 0 && claimed <= full.Version {
		return false
	}
	return full.Version < s.History.Floor || ends != 0 && l.excess > 0 || s.Outlasted(ends, l.now)
}

func (l limits) oldestEnded(s *manifest.State) bool {
	if h := &s.History; h.First < h.End {
		return l.ended(s, &h.Oldest, h.OldestEnds)
	}
	listed := s.Chapters()
	return len(listed) > 0 && l.ended(s, &listed[0].Bases[0], listed[0].Next.Time)
}

// crowded reports whether history has so many entries in the manifest that it should be archived.
func (l limits) crowded(s *manifest.State) bool {
	return len(s.Bases)+len(s.Retired) > l.listed && len(s.Chapters()) > 1 && s.Remembers(s.OldestBase().Version)
}

// due reports whether there is anything to do for the history of s.
func (l limits) due(s *manifest.State) bool {
	return l.oldestEnded(s) || l.crowded(s) || s.ChapterIsDue(l.now, l.excess > 0)
}

// trim does what history is due. It returns the state that is then stored, also after an error,
// and names the objects that only described the chapters which have ended.
func (c *Collector) trim(ctx context.Context, s *manifest.State) (_ *manifest.State, names []string, err error) {
	l, shortages := c.limits(s), c.conn.Monitor.Shortages()
	if l.oldestEnded(s) {
		c.shortages.Store(shortages)
		s, names, err = c.forget(ctx, s, l)
		l = c.limits(s)
	}
	if err == nil && s.ChapterIsDue(l.now, l.excess > 0) {
		s, err = c.edit(ctx, s, func(s *manifest.State) { s.BeginChapter(l.now) })
	}
	if err == nil && l.crowded(s) {
		s, err = c.archive(ctx, s)
	}
	return s, names, err
}

// edit commits a change that was planned from s, unless the chapters, or the claim of a restore
// on them, have changed since. After an error it returns s.
func (c *Collector) edit(ctx context.Context, s *manifest.State, change func(*manifest.State)) (*manifest.State, error) {
	next, err := c.conn.Manifest.Commit(ctx, 0, func(now *manifest.State) error {
		if err := store.CheckLive(now); err != nil {
			return err
		} else if a, b := &now.History, &s.History; a.First != b.First || a.End != b.End || a.Floor != b.Floor || now.Writer.Restoring != s.Writer.Restoring {
			return manifest.ErrUnchanged
		}
		change(now)
		return nil
	})
	if err != nil {
		return s, err
	}
	return next, nil
}

// forget ends the oldest chapters.
func (c *Collector) forget(ctx context.Context, s *manifest.State, l limits) (_ *manifest.State, names []string, err error) {
	var ended []*manifest.Chapter
	var next, damaged *manifest.Chapter
	for n := s.History.First; ; n++ {
		next, err = c.conn.Manifest.ReadChapter(ctx, s, n)
		if errors.Is(err, kv.ErrCorrupt) && s.Writer.Restoring == 0 {
			damaged = &manifest.Chapter{Database: s.ID, Number: n} // which ends unread
			ended = append(ended, damaged)
			continue
		} else if err != nil {
			return s, nil, c.unlessOvertaken(ctx, s, err)
		} else if next == nil || len(ended) >= chaptersPerPass || !l.ended(s, &next.Bases[0], next.Next.Time) {
			break
		}
		if n >= s.History.End {
			s.Gather(next)
		}
		ended, l.excess = append(ended, next), l.excess-next.Bytes()-(next.Next.Logged-next.Bases[0].Logged)
	}
	if damaged != nil {
		if damaged.Retired, err = c.unnamed(ctx, s); err != nil {
			return s, nil, err
		}
	}
	after, err := c.edit(ctx, s, func(s *manifest.State) { s.Forget(ended, next) })
	if errors.Is(err, objstore.ErrFull) && damaged == nil {
		return s, nil, errors.Join(err, c.dropWAL(ctx, s, append(ended, next), l))
	}
	for _, each := range ended {
		if each.Number < after.History.First {
			names = append(names, each.Objects(each.Number < s.History.End)...)
		}
	}
	return after, names, err
}

// unnamed returns the stored tables that neither s nor a sound chapter names, and so all that
// damaged chapters did. It counts each as listed from the start until the last of those ended,
// so that any pin or checkpoint that may need it keeps it.
func (c *Collector) unnamed(ctx context.Context, s *manifest.State) (found []manifest.Retired, err error) {
	named, removed, afterDamage := map[layout.TableID]bool{}, s.Version, false
	for n := s.History.First; n <= s.History.End; n++ {
		switch chapter, err := c.conn.Manifest.ReadChapter(ctx, s, n); {
		case errors.Is(err, kv.ErrCorrupt):
			removed, afterDamage = s.Version, true
		case err != nil:
			return nil, err
		case chapter != nil:
			if afterDamage {
				removed, afterDamage = chapter.Bases[0].Version, false
			}
			for _, r := range chapter.Retired {
				named[r.ID] = true
			}
		}
	}
	listed, err := list(ctx, c.conn.Store, s.ID.Tables())
	if err != nil {
		return nil, err
	}
	for _, attrs := range strays(s, listed) {
		if o, _ := layout.Parse(attrs.Name); o.Kind == layout.TableObject && !named[o.Table] {
			found = append(found, manifest.Retired{ID: o.Table, Size: attrs.Size, Removed: removed, Historic: true})
		}
	}
	return found, nil
}

// dropWAL makes room for a commit by deleting the WAL of the chapters that are overdue, which
// the last of those given is not. That is safe, since no restore lists a slot again.
func (c *Collector) dropWAL(ctx context.Context, s *manifest.State, chapters []*manifest.Chapter, l limits) error {
	n := 0
	for l.excess = 0; n < len(chapters)-1 && l.ended(s, &chapters[n].Bases[0], chapters[n].Next.Time); {
		n++
	}
	s = s.Clone()
	s.Forget(chapters[:n], chapters[n])
	var report result
	claims, _, err := c.claims(ctx, s, true, &report)
	if err != nil {
		return err
	}
	_, log := doomed(s, &garbage{segments: unneeded(s, claims, c.conn.Manifest.StoreTime()).segments}, nil, &report)
	return c.conn.WAL().Store.Delete(ctx, log)
}

// unlessOvertaken forgives the loss of an object of history to a rival, who has ended its chapter.
func (c *Collector) unlessOvertaken(ctx context.Context, s *manifest.State, err error) error {
	if !errors.Is(err, objstore.ErrNotExist) {
		return err
	}
	fresh, readErr := c.conn.Manifest.Read(ctx)
	if readErr != nil || fresh.History.First > s.History.First {
		return readErr
	}
	return err
}

// archive stores the closed chapters, and then drops them from the manifest.
func (c *Collector) archive(ctx context.Context, s *manifest.State) (*manifest.State, error) {
	chapters := s.Chapters()
	chapters = chapters[:min(len(chapters)-1, chaptersPerPass)]
	group, storing := errgroup.WithContext(ctx)
	for i := range chapters {
		s.Gather(chapters[i])
		group.Go(func() (err error) {
			chapters[i], err = c.conn.Manifest.StoreChapter(storing, chapters[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return s, c.unlessOvertaken(ctx, s, err)
	}
	return c.edit(ctx, s, func(s *manifest.State) {
		for _, each := range chapters {
			s.Archive(each)
		}
	})
}

// unarchived leaves out of strays, which s does not name, all that an archived chapter may name.
func (c *Collector) unarchived(ctx context.Context, s *manifest.State, strays []objstore.Attrs) ([]objstore.Attrs, error) {
	var oldest *manifest.State
	if s.History.First == s.History.End {
		return strays, nil
	} else if slices.ContainsFunc(strays, func(attrs objstore.Attrs) bool { return archivable(nil, attrs.Name) }) {
		var err error
		oldest, err = c.conn.Manifest.ReadBases(ctx, s.ID, []manifest.Base{s.History.Oldest})
		if err = c.unlessOvertaken(ctx, s, err); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(strays, func(attrs objstore.Attrs) bool { return archivable(oldest, attrs.Name) }), nil
}

// archivable reports whether an archived chapter may name an object. That is so for all that the
// oldest base uses or that came after it, so what a crash leaves is found once history has passed
// it. With no base it judges by the kind of object alone.
func archivable(oldest *manifest.State, name string) bool {
	switch o, _ := layout.Parse(name); o.Kind {
	case layout.TableObject:
		return oldest == nil || oldest.Lists(o.Table) || !unpublishable(oldest, o.Table)
	case layout.PageObject:
		return oldest == nil || o.Page.Version > oldest.Version || slices.Contains(oldest.Pages(), o.Page)
	case layout.BaseObject:
		return oldest == nil || o.Page.Version >= oldest.Version
	}
	return false
}
