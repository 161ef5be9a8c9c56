package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/objstore"
)

// ErrForgotten says that GC ended a part of history while it was being used.
var ErrForgotten = fmt.Errorf("%w: the moment has just left the history that is kept", kv.ErrExpired)

// A Chapter is a full base, and the bases that follow it up to the next full one. It is the
// unit in which history is archived and ends.
type Chapter struct {
	Database layout.ID
	Number   uint64
	Bases    []Base
	Next     Base      // begins the next chapter; zero if this one is still open
	Retired  []Retired // that it keeps and no later chapter does, and which may leave the manifest
}

// Closed reports whether another chapter follows c.
func (c *Chapter) Closed() bool { return c.Next.Full }

// Bytes returns the size of the objects in c.Retired.
func (c *Chapter) Bytes() (n int64) {
	for _, r := range c.Retired {
		n += r.Size
	}
	return n
}

// Objects names what only describes the chapter: its bases, their pages, and its own object.
func (c *Chapter) Objects(archived bool) (names []string) {
	for _, b := range c.Bases {
		names = append(names, c.Database.Base(b.Name()))
		for _, p := range b.Pages {
			names = append(names, c.Database.Page(p))
		}
	}
	if archived {
		names = append(names, c.Database.Chapter(c.Number))
	}
	return names
}

// Name returns what tells the object of b from all others.
func (b *Base) Name() layout.PageID { return layout.PageID{Version: b.Version, ID: b.ID} }

// Chapters returns those that are not archived, without their retired objects.
func (s *State) Chapters() (chapters []*Chapter) {
	for _, b := range s.Bases {
		if n := len(chapters); b.Full || n == 0 {
			if n > 0 {
				chapters[n-1].Next = b
			}
			chapters = append(chapters, &Chapter{Database: s.ID, Number: s.History.End + uint64(n)})
		}
		last := chapters[len(chapters)-1]
		last.Bases = append(last.Bases, b)
	}
	return chapters
}

// keeps reports whether r was retired during c, which needs it.
func (s *State) keeps(c *Chapter, r Retired) bool {
	return c.Bases[0].Version < r.Removed && r.Removed <= c.Next.Version && (uses(c.Bases, r) || s.Logs(r.ID, s.Segments))
}

// Gather fills in the retired objects of a chapter from [State.Chapters].
//
// Three kinds stay in the manifest. An ancestor's table keeps that ancestor listed. An object
// that a restore has listed again may also be in an earlier chapter, whose end must not free it.
// And an object that is not below its role's mark looks like one that is yet to be published:
// the writer can take back such a value object, and if the chapter were damaged, no listing
// could tell that it had named the object.
func (s *State) Gather(c *Chapter) {
	for _, r := range s.Retired {
		relinked := s.OldestBase().Version < s.History.Restored && r.Added <= s.History.Relinked
		role := s.Role(r.ID.Epoch)
		pending := role != nil && r.ID.Number >= role.Mark
		if s.keeps(c, r) && r.ID.Owner == s.ID && !relinked && !pending {
			c.Retired = append(c.Retired, r)
		}
	}
}

// Archive drops from the manifest what a stored chapter says, if that is the next to archive.
func (s *State) Archive(c *Chapter) {
	h := &s.History
	if c.Number != h.End {
		return
	}
	stored := map[layout.TableID]layout.Version{}
	for _, r := range c.Retired {
		stored[r.ID] = r.Removed
	}
	s.Retired = slices.DeleteFunc(s.Retired, func(r Retired) bool { return stored[r.ID] == r.Removed })
	for i, r := range s.Retired {
		s.Retired[i].Historic = r.Historic || s.keeps(c, r)
	}
	if h.First == h.End {
		h.setOldest(c)
	}
	s.Bases, h.End, h.Archived = s.Bases[len(c.Bases):], h.End+1, h.Archived+c.Bytes()
}

func (h *History) setOldest(c *Chapter) {
	h.Oldest, h.OldestEnds = c.Bases[0], c.Next.Time
	h.Oldest.Pages = nil
}

// Forget ends the oldest chapters, and hands their objects back to GC. Next is the chapter
// that follows them, if that is archived. The chapters come from a state with the same History.End.
//
// GC deletes nothing of a chapter before this has been committed. A restore first commits
// its claim on a chapter, so one of the two always sees the other.
func (s *State) Forget(chapters []*Chapter, next *Chapter) {
	h, known := &s.History, map[layout.TableID]bool{}
	for _, r := range s.Retired {
		known[r.ID] = true
	}
	for _, c := range chapters {
		h.First++
		if c.Number >= h.End {
			s.Bases, h.End = s.Bases[len(c.Bases):], h.First
			continue
		}
		h.Archived = max(h.Archived-c.Bytes(), 0)
		for _, r := range c.Retired {
			if !known[r.ID] && !s.Lists(r.ID) { // unless a restore has listed it again
				known[r.ID], s.Retired = true, append(s.Retired, r)
			}
		}
	}
	h.Oldest, h.OldestEnds = Base{}, 0
	if h.First < h.End {
		h.setOldest(next)
	} else {
		h.Archived = 0 // the size of a chapter that was damaged is only a guess
	}
	oldest := s.OldestBase()
	h.GivenUp = slices.DeleteFunc(slices.Clone(h.GivenUp), func(r Retired) bool { return oldest == nil || r.Removed <= oldest.Version })
}

// ReadChapter returns a chapter of s, or nil if n is beyond the last.
func (o *Object) ReadChapter(ctx context.Context, s *State, n uint64) (*Chapter, error) {
	if n < s.History.End {
		return o.getChapter(ctx, s.ID, n)
	} else if listed := s.Chapters(); n-s.History.End < uint64(len(listed)) {
		return listed[n-s.History.End], nil
	}
	return nil, nil
}

func (o *Object) getChapter(ctx context.Context, database layout.ID, n uint64) (*Chapter, error) {
	data, err := o.get(ctx, database.Chapter(n))
	if err != nil {
		return nil, err
	}
	return DecodeChapter(database.Chapter(n), data)
}

// get returns an object of history. If it is missing, only a later manifest can tell damage
// from the work of GC.
func (o *Object) get(ctx context.Context, name string) ([]byte, error) {
	object, err := o.store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil, kv.Corrupt(name, objstore.ErrNotExist)
	}
	return object.Data, err
}

// DecodeChapter reads the named object.
func DecodeChapter(name string, data []byte) (*Chapter, error) {
	payload, err := frame.Open(name, frame.Chapter, data)
	if err != nil {
		return nil, err
	}
	c := new(Chapter)
	if err := record.Decode(payload, c, chapterFields); err != nil {
		return nil, kv.Corrupt(name, err)
	}
	if c.Database.Chapter(c.Number) != name || len(c.Bases) == 0 || !c.Bases[0].Full || !c.Closed() {
		return nil, kv.Corrupt(name, errors.New("it is not the chapter of history that its name says"))
	}
	return c, nil
}

// StoreChapter stores a closed chapter. It returns the one that is then stored, which is a
// rival's if the rival came first.
func (o *Object) StoreChapter(ctx context.Context, c *Chapter) (*Chapter, error) {
	data := frame.Wrap(frame.Chapter, record.Encode(nil, c, chapterFields))
	_, err := o.store.Put(ctx, c.Database.Chapter(c.Number), data, objstore.Condition{Absent: true})
	if errors.Is(err, objstore.ErrCondition) {
		return o.getChapter(ctx, c.Database, c.Number)
	}
	return c, err
}

// writeBase stores the base that the new state adds, once the runs have their pages.
// A full base is a root that shares those, so it costs the same for a database of any size.
func (w *pageWriter) writeBase(b *Base) error {
	s := w.state
	content := &State{ID: s.ID, Format: s.Format, Version: s.Version, Settings: s.Settings, Ancestors: s.Ancestors, Runs: b.flushed}
	if b.Full {
		// The sealed ranges of a locked state include those of its compactions and changes.
		content.Runs, content.Compactions, content.Changes, content.sealed = s.Runs, s.Compactions, s.Changes, s.sealed
		content.Epoch, content.Writer = s.Epoch, Role{Epoch: s.Writer.Epoch, Mark: s.Writer.Mark}
		for _, role := range s.Compactors {
			content.Compactors = append(content.Compactors, Role{Epoch: role.Epoch, Mark: role.Mark})
		}
		if open := s.OpenStream(); open != nil {
			content.Streams = []Stream{*open}
		}
	}
	data, err := encodeRoot(content, w.keys, content.pagedLists(), false)
	if err != nil {
		return err
	}
	b.ID, b.flushed = w.name(record.Encode(nil, content, stateFields)).ID, nil
	_, err = w.store.Put(w.ctx, s.ID.Base(b.Name()), data, objstore.Condition{})
	return err
}

// keepPages gives to the open chapter those of the dropped pages of tables that its full base
// uses, and returns the others.
func (s *State) keepPages(dropped []layout.PageID) []layout.PageID {
	full := s.fullBefore(s.Version)
	if full == nil || len(dropped) == 0 {
		return dropped
	}
	return slices.DeleteFunc(dropped, func(id layout.PageID) bool {
		used := id.Version <= full.Version
		if used {
			full.Pages = append(slices.Clip(full.Pages), id)
		}
		return used
	})
}

// ReadBases returns the runs of the last of bases, which start with a full one, in a state of
// their own. For a full base alone it also has the roles and their marks, and needs no key.
func (o *Object) ReadBases(ctx context.Context, database layout.ID, bases []Base) (*State, error) {
	states := make([]*State, len(bases))
	group, ctx := errgroup.WithContext(ctx)
	for i := range bases {
		group.Go(func() (err error) {
			states[i], err = o.readBase(ctx, database, &bases[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	s := states[0]
	for _, above := range states[1:] {
		s.Runs = append(above.Runs, s.Runs...)
		if above.Locked() {
			s.sealed, s.Settings = above.sealed, above.Settings
		}
	}
	return s, nil
}

func (o *Object) readBase(ctx context.Context, database layout.ID, b *Base) (*State, error) {
	name := database.Base(b.Name())
	data, err := o.get(ctx, name)
	if err != nil {
		return nil, err
	}
	s, err := decodeRoot(name, data, o.keys)
	if err != nil {
		return nil, err
	} else if s.ID != database || s.Version != b.Version {
		return nil, kv.Corrupt(name, errors.New("it is not the base that the manifest describes"))
	}
	pages := fetched{}
	if err := o.fetchPages(ctx, s, &State{}, pages); errors.Is(err, errNoPage) {
		return nil, errors.Join(err, objstore.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return s, s.assemble(name, o.keys, pages, &State{})
}

// Rewind returns the database as it was after batch seq, at time t, as a state whose streams
// have all ended. Runs are those of base b, and end is the position after that batch's slot. The
// state's ceiling is seq: the later batches of that slot are not part of it.
func (s *State) Rewind(b *Base, runs []Run, seq kv.Seq, t kv.Time, end layout.Position) *State {
	past := &State{
		ID: s.ID, Format: s.Format, Version: b.Version, Epoch: s.Epoch, Settings: s.Settings, Ancestors: s.Ancestors,
		Runs: runs, Flushed: b.Seq, Ceiling: seq, Time: t, Replay: b.Replay, Horizon: min(s.Horizon, seq),
	}
	for i := range slices.Backward(runs) {
		past.LastRun++
		runs[i].ID = past.LastRun
	}
	for _, stream := range s.Streams {
		if stream.Epoch == end.Epoch {
			stream.Open, stream.End, stream.Sealed = false, end.Slot, false
		}
		if b.Replay.Epoch <= stream.Epoch && stream.Epoch <= end.Epoch {
			past.Streams = append(past.Streams, stream)
		}
	}
	for _, skip := range s.Skips {
		if skip.First <= seq {
			skip.Last = min(skip.Last, seq)
			past.Skips = append(past.Skips, skip)
		}
	}
	return past
}
