package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	// seqLease is how far past the flushed sequence a writer may number. Memory
	// runs out long before that, and a successor starts beyond it.
	seqLease = 1 << 32

	// clockSlack is how far a sound clock can be ahead of the time that a store reports.
	clockSlack kv.Time = 3000

	maxSkips    = 256
	maxChanges  = 32
	maxSegments = 256
)

// New returns the state of an empty database.
func New() *State { return &State{ID: layout.NewID(), Format: frame.Format} }

// OpenStream returns the stream of the current writer, or nil.
func (s *State) OpenStream() *Stream {
	if stream := s.Stream(s.Writer.Epoch); stream != nil && stream.Open {
		return stream
	}
	return nil
}

// StreamStart returns the first slot of stream e that the tables do not hold.
func (s *State) StreamStart(e layout.Epoch) layout.Position {
	if s.Replay.Epoch == e {
		return s.Replay
	}
	return layout.Position{Epoch: e}
}

// Resolve moves p past the ends of ended streams, to the next slot that may
// hold data. If there is none, it lies at or after the last stream's end.
func (s *State) Resolve(p layout.Position) layout.Position {
	for _, stream := range s.Streams {
		if stream.Epoch > p.Epoch {
			p = layout.Position{Epoch: stream.Epoch}
		}
		if stream.Epoch == p.Epoch && (stream.Open || p.Slot < stream.End) {
			break
		}
	}
	return p
}

// An Ending says where a stream stopped.
type Ending struct {
	Slot   layout.Slot
	Last   kv.Seq // of its last durable batch, or zero if that is flushed
	Sealed bool   // its writer did not stop by itself
}

// EndStream ends the open stream, and with it the tenure of the writer and its
// embedded compactor. The numbers that a sealed writer may have issued are lost.
func (s *State) EndStream(end Ending) {
	stream := s.OpenStream()
	stream.Open, stream.End, stream.Sealed = false, end.Slot, end.Sealed
	if last := max(end.Last, s.Flushed, stream.First-1); end.Sealed {
		s.skip(Skip{First: last + 1, Last: s.Ceiling, Lost: true})
	} else {
		s.Ceiling = last
	}
	s.Group.Remove(s.Writer.Node) // it lists itself again if it goes on
	s.Writer = Role{}
	for _, c := range slices.Clone(s.Compactors) {
		if c.Embedded {
			s.RemoveCompactor(c.Epoch)
		}
	}
}

// BeginStream makes the holder of pin the writer. No stream may be open.
func (s *State) BeginStream(pin layout.ID) {
	s.Epoch++
	s.Writer = Role{Epoch: s.Epoch, Pin: pin, Commit: s.Commit}
	s.Streams = append(s.Streams, Stream{Epoch: s.Epoch, First: s.Ceiling + 1, Open: true})
	s.Ceiling += seqLease
	s.advanceReplay(s.Replay, s.Flushed, Numbers{})
}

func (s *State) skip(skip Skip) {
	if n := len(s.Skips); n > 0 && s.Skips[n-1].Lost == skip.Lost && s.Skips[n-1].Origin == skip.Origin && s.Skips[n-1].Last+1 == skip.First {
		s.Skips[n-1].Last = skip.Last
		return
	}
	s.Skips = append(s.Skips, skip)
	if len(s.Skips) > maxSkips {
		s.Horizon, s.Skips = s.Skips[0].Last, s.Skips[1:]
	}
}

// A Flush is the tables that hold the batches from First to Last.
type Flush struct {
	Tables      []TableMeta
	Logged      []ValueObject // those that its slots name, whether or not its tables use them
	First, Last kv.Seq
	Replay      layout.Position // the slot after the one that holds Last
	Unlogged    bool            // the batches are in no slot
	Ingested    bool            // nor were they in a memtable
	Restore     *Restore        // what such a batch does in place of adding Tables
	Time        kv.Time         // no earlier than that of Last
	Bytes       int64           // that the batches took in memory
	Origin      batch.Origin    // of an ingest that another node sent
}

// Publish adds the writer's next flush. One that is already in is left alone.
func (s *State) Publish(f *Flush) error {
	return s.PublishAll([]*Flush{f}, s.Time)
}

// publish adds a flush, and returns its tables as they are listed.
func (s *State) publish(f *Flush) ([]TableMeta, error) {
	tables, err := s.admit(&s.Writer, f.Tables, kv.Range{})
	if err == nil && f.Restore != nil {
		err = s.relink(f.Restore)
	}
	if err != nil {
		return nil, err
	}
	s.AddRun(tables)
	if f.Unlogged {
		s.skip(Skip{First: f.First, Last: f.Last, Origin: f.Origin})
	}
	if f.Ingested && len(tables) > 0 {
		s.change(tables[0].Range().Hull(tables[len(tables)-1].Range()))
	}
	s.advanceReplay(f.Replay, f.Last, s.publishLogged(f))
	s.Flushed, s.Ceiling = f.Last, max(s.Ceiling, f.Last+seqLease)
	return tables, nil
}

// admit returns a role's tables, which lie within keys, in order and ready to be listed.
// It refuses any new one that GC may have deleted.
func (s *State) admit(role *Role, tables []TableMeta, keys kv.Range) ([]TableMeta, error) {
	tables = slices.Clone(tables)
	slices.SortFunc(tables, func(a, b TableMeta) int { return bytes.Compare(a.Range().Start, b.Range().Start) })
	for i := range tables {
		t := &tables[i]
		if t.Added != 0 {
			continue
		}
		for object := range t.Objects() {
			if object.Added == 0 && (object.ID.Epoch != role.Epoch || object.ID.Number < role.Mark) {
				return nil, fmt.Errorf("%w: %s was given up and may be deleted", kv.ErrInvalid, object.ID.Name())
			}
		}
		t.Added = s.Version
		room := keys
		if i > 0 {
			room.Start = tables[i-1].Range().End
		}
		if i+1 < len(tables) {
			room.End = tables[i+1].Range().Start
		}
		t.shorten(room)
		t.EditValues(func(v *ValueObject) { v.Added = cmp.Or(v.Added, s.Version) })
	}
	return tables, nil
}

// AddRun lists sorted tables as the newest run. A large table that overlaps nothing
// in the newer runs joins an older one instead, so an ordered load needs no compaction.
func (s *State) AddRun(tables []TableMeta) {
	homes := map[*Run][]TableMeta{}
	for _, t := range tables {
		t.Date(s.Time)
		home := s.home(&t)
		homes[home] = append(homes[home], t)
	}
	for home, joining := range homes {
		if home != nil {
			home.insert(joining)
		}
	}
	if rest := homes[nil]; len(rest) > 0 {
		s.LastRun++
		s.Runs = slices.Insert(s.Runs, 0, Run{ID: s.LastRun})
		s.Runs[0].setTables(rest)
	}
}

// home returns the oldest run that a new table can join, or nil.
func (s *State) home(t *TableMeta) (home *Run) {
	if s.Small(t) || t.RangeDeletes > 0 {
		return nil
	}
	for i := 0; i < len(s.Runs) && len(s.Runs[i].Within(t.Range())) == 0; i++ {
		if !s.Compacting(i) {
			home = &s.Runs[i]
		}
	}
	return home
}

// Small reports whether t is worth rewriting just to join it with its neighbours.
func (s *State) Small(t *TableMeta) bool {
	return t.Size+t.Referenced()/ValuesPerTable < int64(s.Settings.TableSize/8)
}

func (s *State) change(r kv.Range) {
	s.Changes = append(s.Changes, Change{Version: s.Version, Range: r})
	if len(s.Changes) > maxChanges {
		s.ChangesAfter, s.Changes = s.Changes[0].Version, s.Changes[1:]
	}
}

// advanceReplay moves the replay point, and retires the slots that it passes. Those of the
// present writer name the given value objects. What an earlier one's name is not known.
func (s *State) advanceReplay(to layout.Position, last kv.Seq, logged Numbers) {
	to = s.Resolve(to)
	for _, stream := range s.Streams {
		from, end := s.StreamStart(stream.Epoch).Slot, stream.End
		if stream.Epoch == to.Epoch {
			end = to.Slot
		}
		if stream.Epoch >= s.Replay.Epoch && stream.Epoch <= to.Epoch && from < end {
			segment := Segment{Epoch: stream.Epoch, From: from, To: end, After: s.Flushed, Last: last, Began: s.Time, Time: s.Time, Values: logged}
			if !stream.Open {
				segment.Values = Numbers{To: math.MaxInt64}
			}
			s.retireSlots(segment)
		}
	}
	s.Replay = to
}

// retireSlots lists a segment. To keep the list short under a long retention, or
// behind a stuck reader, it may lengthen the last one instead; but not without limit
// one that a checkpoint keeps, which would then keep all later WAL.
func (s *State) retireSlots(next Segment) {
	if n := len(s.Segments); n > 0 {
		last := &s.Segments[n-1]
		recent := int64(next.Time-last.Began) < s.Settings.Retention.Milliseconds()/32
		crowded := n >= maxSegments && !slices.ContainsFunc(s.Checkpoints, func(c Checkpoint) bool { return c.Ready && c.Keeps(*last) })
		if last.Epoch == next.Epoch && last.To == next.From && (recent || crowded) {
			last.To, last.Last, last.Time = next.To, next.Last, next.Time
			last.Values = last.Values.hull(next.Values)
			return
		}
	}
	s.Segments = append(s.Segments, next)
}

// ResetTime moves every stored time that lies ahead back to now. Compactions are dropped,
// since they expire rows by the time at which they began.
func (s *State) ResetTime(now kv.Time) {
	ahead := s.Time > now+clockSlack
	s.Time, s.Compactions = min(s.Time, now), nil
	if ahead { // a time would no longer name one moment
		s.RestartHistory()
	}
	for i := range s.Segments {
		each := &s.Segments[i]
		each.Began, each.Time = min(each.Began, now), min(each.Time, now)
	}
	s.editTables(func(t *TableMeta) {
		t.Decay.Since = min(t.Decay.Since, now)
		t.EditValues(func(v *ValueObject) { v.Since = min(v.Since, now) })
	})
}

// LargestRow returns a bound on the bytes that the runs hold for any one key.
func (s *State) LargestRow() int64 {
	var value, operands int
	for i := range s.Runs {
		largest := s.Runs[i].Totals().Largest
		value, operands = max(value, largest.Value), operands+largest.Operands
	}
	return int64(value + operands)
}

// Fate returns nil unless the batch numbered seq is lost, too old to tell, or beyond
// all that a writer may have issued.
func (s *State) Fate(seq kv.Seq) error {
	if seq == kv.Unnumbered {
		return fmt.Errorf("%w: the write's number never reached its caller, so only its rows can tell its fate", kv.ErrExpired)
	}
	if seq > s.Ceiling {
		return fmt.Errorf("%w: no write has the number %d", kv.ErrInvalid, seq)
	}
	if skip := s.Skip(seq); skip != nil && skip.Lost {
		return fmt.Errorf("write %d was %w: its writer was replaced before it was durable, or it was made after this copy of the database", seq, kv.ErrLost)
	}
	if seq != 0 && seq <= s.Horizon {
		return fmt.Errorf("%w: write %d is too old for its fate to be known", kv.ErrExpired, seq)
	}
	return nil
}
