package wal

import (
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// An End is where the durable part of a stream stops.
type End struct {
	Slot layout.Slot // the first slot that holds no data
	Last kv.Seq      // of the last batch before it; zero if that is not known
}

// KnownEnd returns how far a state shows one of its streams to be durable: to its end or,
// while it is open, as far as it has been flushed.
func KnownEnd(state *manifest.State, stream *manifest.Stream) End {
	end := End{stream.End, state.Ceiling}
	for _, later := range state.Streams {
		if later.Epoch > stream.Epoch {
			end.Last = min(end.Last, later.First-1)
		}
	}
	if stream.Open {
		end = End{state.StreamStart(stream.Epoch).Slot, state.Flushed}
	}
	return end.logged(state, stream.First)
}

// SegmentEnd returns the end of one of a state's segments.
func SegmentEnd(state *manifest.State, segment manifest.Segment) End {
	stream := state.Stream(segment.Epoch)
	if stream == nil {
		return End{Slot: segment.To}
	}
	return End{segment.To, min(segment.Last, KnownEnd(state, stream).Last)}.logged(state, stream.First)
}

// logged moves the last number of e back to one that the stream which begins at first carries.
func (e End) logged(state *manifest.State, first kv.Seq) End {
	e.Last = LastLogged(state, e.Last)
	// The state has forgotten which numbers up to its horizon were skipped.
	if e.Last < first || e.Last <= state.Horizon && e.Last < state.Ceiling {
		e.Last = 0
	}
	return e
}

// LastLogged returns the last number up to seq that a slot may carry.
func LastLogged(state *manifest.State, seq kv.Seq) kv.Seq {
	for skip := state.Skip(seq); skip != nil; skip = state.Skip(seq) {
		seq = skip.First - 1
	}
	return seq
}

// Check fails if s is the slot before the end, and has lost records. In the slot itself
// that looks like an append that was cut short.
func (e End) Check(s *Slot) error {
	if s.Grows && s.Slot+1 == e.Slot && s.Last() < e.Last {
		return kv.Corrupt(s.Database.Slot(s.Position()), shortError{s.Last(), e.Last})
	}
	return nil
}

// A shortError matches objstore.ErrNotExist, as [Folder.Missing] does. GC may have taken the
// slot, and a replaced writer have put its first record back.
type shortError struct{ last, due kv.Seq }

func (e shortError) Error() string {
	return fmt.Sprintf("it ends at write %d, but held those up to %d", e.last, e.due)
}

func (shortError) Unwrap() error { return objstore.ErrNotExist }
