package manifest

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	// DefaultRetention is how long history is kept, unless the settings say otherwise.
	DefaultRetention = 24 * time.Hour

	// maxBaseRuns bounds the runs of a base. It is below MaxRuns, so that a restore never
	// stops writes.
	maxBaseRuns = 40
	// baseSlots is how much WAL is quick enough to replay that it needs no base.
	baseSlots = 256
	// streamSlots is what the start of a stream costs a replay, counted in slots.
	streamSlots = 16
	// slotBytes is the least that a slot takes on a disk.
	slotBytes = 4 << 10
	// chaptersPerRetention is how many chapters a database that changes slowly has. History
	// ends a chapter at a time, so it can outlast the retention by one of them.
	chaptersPerRetention = 16
)

// A Base is a stored list of runs, from which the WAL leads to any later moment.
//
// A full base has the runs of one version, and begins a [Chapter]. Any other has only the
// runs that its commit flushed, which lie above those of the base before it. So history keeps
// what a compaction wrote only if that lasts until the next full base.
type Base struct {
	Version layout.Version // that listed it
	ID      layout.ID      // set when it is stored
	Full    bool
	Runs    int // with those of the earlier bases of its chapter

	Seq    kv.Seq          // its last batch
	Replay layout.Position // the slot after that
	Time   kv.Time         // it is exact from then on; it may lack rows that had expired by then
	Made   kv.Time

	// Bypass, if set, is how the batches from First to Seq went past the WAL.
	Bypass Bypass
	First  kv.Seq

	Logged int64           // [History.Logged] as it was then
	Pages  []layout.PageID // of a full base: those that it uses, and that the next one does not

	flushed []Run // the content of a base that is not full, until it is stored
}

// A Bypass is a way in which writes go straight into tables. The numbers are stored.
type Bypass uint8

// The ways.
const (
	Unlogged Bypass = iota + 1 // by a writer with the WAL off
	Ingested
	Restored
)

// History is what a state says of its past, apart from [State.Bases].
//
// Chapters are numbered in order. Those from First up to End are archived: each is an object,
// and the manifest lists neither its bases nor the retired objects that it keeps. So the
// manifest does not grow with the retention. Chapter End begins with the first of State.Bases.
type History struct {
	First, End uint64
	Oldest     Base    // begins chapter First, if that is archived
	OldestEnds kv.Time // the time of the base that follows that chapter
	Archived   int64   // the bytes of the objects that the archived chapters keep

	// Floor is the version below which bases have been given up, whatever their age.
	Floor layout.Version
	// Restored is the version of the last restore. No restore has listed again an object
	// that was added after Relinked.
	Restored, Relinked layout.Version

	Logged int64 // about how many bytes the WAL has ever taken
	// Slots and Bytes measure the replay of the flushes that followed the last base.
	Slots, Bytes int64

	// GivenUp is the damaged objects that a repair has replaced, and that older bases may still
	// list. Only their IDs and Removed are set. Versions of the state share the list.
	GivenUp []Retired
}

// lastBase returns the newest base, or nil if no history is being recorded.
func (s *State) lastBase() *Base {
	if n := len(s.Bases); n > 0 && s.Bases[n-1].Version >= s.History.Floor {
		return &s.Bases[n-1]
	}
	return nil
}

// fullBefore returns the last listed full base that is older than version v, or nil.
func (s *State) fullBefore(v layout.Version) *Base {
	for i := len(s.Bases) - 1; i >= 0; i-- {
		if s.Bases[i].Full && s.Bases[i].Version < v {
			return &s.Bases[i]
		}
	}
	return nil
}

// OldestBase returns the first base whose objects are still kept, or nil.
func (s *State) OldestBase() *Base {
	if s.History.First < s.History.End {
		return &s.History.Oldest
	} else if len(s.Bases) > 0 {
		return &s.Bases[0]
	}
	return nil
}

// HistoryStart returns the first base that may be read, or nil if there is no history.
func (s *State) HistoryStart() *Base {
	if oldest := s.OldestBase(); oldest == nil || oldest.Version >= s.History.Floor {
		return oldest
	}
	return find(s.Bases, func(b Base) bool { return b.Version >= s.History.Floor })
}

// Remembers reports whether the full base of version v is still part of history. If so, no
// GC has yet had a right to anything that its chapter needs.
func (s *State) Remembers(v layout.Version) bool {
	start := s.HistoryStart()
	return start != nil && start.Version <= v
}

// Overdue reports whether the oldest chapter has outlasted the retention. On a full store, GC
// deletes the WAL of such chapters before it has room to record that they have ended.
func (s *State) Overdue(now kv.Time) bool {
	ends := s.History.OldestEnds
	if listed := s.Chapters(); s.History.First == s.History.End && len(listed) > 0 {
		ends = listed[0].Next.Time
	}
	return s.Outlasted(ends, now) || s.OldestBase() != s.HistoryStart()
}

// Outlasted reports whether t, unless it is zero, is at least the retention before now.
func (s *State) Outlasted(t, now kv.Time) bool {
	return t != 0 && int64(now-t) >= s.Settings.Retention.Milliseconds()
}

// FollowRetention starts or ends history, as the settings say.
func (s *State) FollowRetention(now kv.Time) {
	if recording := s.lastBase() != nil; recording && s.Settings.Retention <= 0 {
		s.History.Floor = s.Version
	} else if !recording && s.Settings.Retention > 0 {
		s.Time = max(s.Time, now)
		s.BeginChapter(now)
	}
}

// RestartHistory gives up every moment before the present.
func (s *State) RestartHistory() {
	if s.lastBase() != nil {
		s.History.Floor = s.Version
		s.BeginChapter(s.Time)
	}
}

// BeginChapter lists the state itself as a full base, unless this version has a base.
func (s *State) BeginChapter(now kv.Time) {
	if last := s.lastBase(); s.Settings.Retention > 0 && (last == nil || last.Version < s.Version) {
		s.addBase(Base{Full: true, Time: s.Time, Made: now})
	}
}

func (s *State) addBase(b Base) {
	b.Version, b.Seq, b.Replay, b.Logged, b.Runs = s.Version, s.Flushed, s.Replay, s.History.Logged, len(s.Runs)
	if last := s.lastBase(); last != nil {
		b.Time = max(b.Time, last.Time)
		if !b.Full {
			b.Runs = last.Runs + len(b.flushed)
		}
	}
	if b.Full {
		b.flushed = nil
	}
	s.Bases, s.History.Slots, s.History.Bytes = append(s.Bases, b), 0, 0
}

// PublishAll moves the time on to now, publishes flushes, and lists any base that they call for.
func (s *State) PublishAll(flushes []*Flush, now kv.Time) error {
	h, expired := &s.History, s.Time
	b := Base{Made: now, Full: h.Slots > 0} // the runs of the flushes that got no base are gone
	s.Time = max(s.Time, now)
	for _, f := range flushes {
		if f.Last <= s.Flushed {
			continue
		}
		slots := s.slotsOf(f)
		tables, err := s.publish(f)
		if err != nil {
			return err
		}
		if s.lastBase() == nil {
			continue
		}
		if len(tables) > 0 {
			b.flushed = slices.Insert(b.flushed, 0, Run{Tables: tables})
		}
		b.Time, s.Time = max(b.Time, f.Time), max(s.Time, f.Time)
		if !f.Ingested { // it may lack the tombstone of a row that has expired and been dropped since
			b.Time = max(b.Time, expired)
		}
		if !f.Unlogged {
			h.Slots, h.Bytes, h.Logged = h.Slots+slots, h.Bytes+f.Bytes, h.Logged+max(f.Bytes, slots*slotBytes)
		} else if b.Bypass == 0 {
			b.First = f.First
		}
		b.Bypass = max(b.Bypass, f.bypass())
	}
	last := s.lastBase()
	if last == nil || b.Time == 0 || b.Bypass == 0 && h.Slots < baseSlots && h.Bytes < int64(s.Settings.TableSize) {
		return nil
	}
	if b.Full || b.Bypass == Restored || last.Runs+len(b.flushed) > maxBaseRuns {
		b.Full, b.Time = true, max(b.Time, expired)
	}
	s.addBase(b)
	return nil
}

func (f *Flush) bypass() Bypass {
	switch {
	case f.Restore != nil:
		return Restored
	case f.Ingested:
		return Ingested
	case f.Unlogged:
		return Unlogged
	}
	return 0
}

// slotsOf returns what the next flush would cost to replay, counted in slots.
func (s *State) slotsOf(f *Flush) int64 {
	from := s.StreamStart(f.Replay.Epoch).Slot
	if from == 0 {
		return streamSlots + int64(f.Replay.Slot)
	}
	return max(int64(f.Replay.Slot-from), 1)
}

// ChapterIsDue reports whether the open chapter keeps something, and should end. Unless there is
// a hurry, it lasts for its share of the retention.
func (s *State) ChapterIsDue(now kv.Time, hurry bool) bool {
	if s.lastBase() == nil {
		return false
	}
	full := s.fullBefore(math.MaxUint64)
	if !hurry && int64(now-full.Made) < s.Settings.Retention.Milliseconds()/chaptersPerRetention {
		return false
	}
	return full.Seq < s.Flushed || len(full.Pages) > 0 ||
		slices.ContainsFunc(s.Retired, func(r Retired) bool { return r.Added <= full.Version && full.Version < r.Removed })
}

// HistoryKeeps reports whether some base uses a retired object.
func (s *State) HistoryKeeps(r Retired) bool {
	if r.Historic && s.History.First < s.History.End && s.History.Oldest.Version < r.Removed {
		return true
	}
	return uses(s.Bases, r)
}

// uses reports whether one of bases lists r. A value object can be older than the flush
// that first lists it.
func uses(bases []Base, r Retired) bool {
	for _, b := range bases[sort.Search(len(bases), func(i int) bool { return bases[i].Version >= r.Added }):] {
		if b.Version >= r.Removed {
			break
		} else if b.Full || b.Version == r.Added || r.ID.Values {
			return true
		}
	}
	return false
}

// HistoryBytes returns about how many bytes of the database's own objects history keeps, and
// how many of flushed WAL.
func (s *State) HistoryBytes() (tables, wal int64) {
	oldest := s.OldestBase()
	if oldest == nil {
		return 0, 0
	}
	for _, r := range s.Retired {
		if r.ID.Owner == s.ID && s.HistoryKeeps(r) {
			tables += r.Size
		}
	}
	return tables + s.History.Archived, s.History.Logged - oldest.Logged
}

// HistoryUntil returns about when history will have let go of all that it keeps now.
func (s *State) HistoryUntil() time.Time {
	last := s.Time
	if b := s.lastBase(); b != nil {
		last = max(last, b.Made)
	}
	// The open chapter must end first, and a segment that reaches past it keeps its large values.
	return last.Std().Add(s.Settings.Retention).Add(s.Settings.Retention / chaptersPerRetention * 2)
}

// Retained splits a segment into the slots that the retention no longer keeps, and the rest.
// Either may be empty.
func (s *State) Retained(segment Segment, now kv.Time) (old, kept Segment) {
	old, kept = segment, segment
	oldest, retention := s.OldestBase(), kv.Time(s.Settings.Retention.Milliseconds())
	switch {
	case s.History.First == 0 && retention > 0 && now < segment.Time+retention: // it may be older than history
		old.To = old.From
	case oldest == nil || !oldest.Replay.Before(layout.Position{Epoch: segment.Epoch, Slot: segment.To}):
		kept.From = kept.To
	case oldest.Replay.Epoch == segment.Epoch && oldest.Replay.Slot > segment.From:
		old.To, old.Last, kept.From, kept.After = oldest.Replay.Slot, oldest.Seq, oldest.Replay.Slot, oldest.Seq
	default:
		old.To = old.From
	}
	return old, kept
}

// A Restore gives a range of keys the rows that it had at some moment.
type Restore struct {
	Keys kv.Range
	Base layout.Version // of the full base of that moment
	Runs []Run          // within Keys; tables that were never listed have no version
}

// BeginRestore keeps the chapter of a full base from ending, until the writer has published a
// restore from it or given that up. GC drops the claim of a writer that has lost its pin.
func (s *State) BeginRestore(full layout.Version) error {
	if !s.Remembers(full) {
		return ErrForgotten
	}
	s.Writer.Restoring = full
	return nil
}

// relink puts the runs of a restore in the place of all that the runs have in its range. That
// ends every compaction, which is safe: its finished parts stand, and its claims are void.
//
// An object that comes back keeps the version at which it was added. Its next retirement then
// covers the pins, checkpoints and bases of both its lives.
func (s *State) relink(r *Restore) (err error) {
	if s.Writer.Restoring != r.Base && !s.Remembers(r.Base) {
		return fmt.Errorf("%w: the writer was silent for longer than its lease, and GC ended the history that it was restoring; open the database again", kv.ErrFenced)
	}
	past := &State{Runs: slices.Clone(r.Runs)}
	for t := range past.Objects() {
		s.History.Relinked = max(s.History.Relinked, t.Added)
	}
	for i := range past.Runs {
		if past.Runs[i].Tables, err = s.admit(&s.Writer, past.Runs[i].Tables, r.Keys); err != nil {
			return err
		}
	}
	var cut []TableMeta
	for i := range s.Runs {
		cut = append(cut, s.Runs[i].Within(r.Keys)...)
		s.Runs[i].replace(r.Keys, nil)
	}
	s.zipRuns(past.Runs)
	s.Runs, s.Compactions = slices.DeleteFunc(s.Runs, func(run Run) bool { return len(run.Tables) == 0 }), nil
	for i := range s.Runs {
		if s.Runs[i].ID == 0 {
			s.LastRun++
			s.Runs[i].ID = s.LastRun
		}
	}
	relinked := past.Listed()
	s.Retired = slices.DeleteFunc(s.Retired, func(each Retired) bool { return relinked[each.ID] })
	s.retire(cut)
	s.change(r.Keys)
	s.History.Restored, s.Writer.Restoring = s.Version, 0
	return nil
}
