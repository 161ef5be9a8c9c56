package compaction

import (
	"math"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// crowdedRuns is the number of neighbouring runs, none being merged, at which some
	// are merged whatever their sizes. In a shorter stretch that would rewrite a large
	// run for the sake of a small one, just when compaction is behind.
	crowdedRuns = 14
	// tablesPerPart sets how much of a compaction one job does.
	tablesPerPart = 16
	// maxParts is how many parts are laid out at a time, which keeps the manifest small.
	maxParts = 64
)

// A policy is how eagerly to merge.
type policy struct {
	fanIn   int     // merge this many runs of about one size
	spread  float64 // where no run is more than this many times the newer ones' largest
	garbage float64 // compact the dirty ranges once this share of all bytes is dead
	tidy    bool    // and any one range that is mostly dead

	deadValues float64         // repack once this share of the value objects is dead
	repack     manifest.Repack // and then empty these

	overdue kv.Time          // what died by then must be erased; zero for nothing
	trips   []read.Trip      // where scans have met dead rows
	cramped bool             // the store has little room, so jobs must be small
	held    []manifest.RunID // the runs to leave alone, because merging them has failed
}

var (
	// While writes arrive, each byte should be rewritten as seldom as possible.
	busy = policy{fanIn: 6, spread: 2, garbage: 0.5, deadValues: 0.6, repack: manifest.RepackMostlyDead}
	// When they stop, what matters is the cost of reading and of storage.
	quiet = policy{fanIn: 2, spread: 8, garbage: 0.15, tidy: true, deadValues: 0.15, repack: manifest.RepackSparse}
)

// A span is the runs from index first to last, both included.
type span struct{ first, last int }

// plan returns the compaction that s needs most, or nil. Rows count as expired if
// they are by now.
func plan(s *manifest.State, p policy, now kv.Time) *manifest.Compaction {
	sizes := make([]float64, len(s.Runs))
	for i := range s.Runs {
		// Runs below a certain size cost the same to merge: a few requests.
		sizes[i] = float64(max(s.Runs[i].Bytes(kv.Range{}), int64(s.Settings.TableSize/16), 1))
	}
	due := erasure{s, kv.Range{}, p.overdue, now}
	for _, free := range freeSpans(s, p.held) {
		if free.last == len(s.Runs)-1 {
			if keys := slices.Concat(due.buried(free), dirty(s, free, p, now), tripped(s, free, p, now)); len(keys) > 0 {
				return newPurge(s, free, keys, p)
			}
		}
		if tier, ok := similar(sizes, free, p); ok {
			return newCompaction(s, tier, p)
		}
		if free.last-free.first+1 >= crowdedRuns {
			return newCompaction(s, cheapest(sizes, free), p)
		}
	}
	if m := due.planLeftovers(p); m != nil {
		return m
	}
	return planRepack(s, p)
}

// freeSpans returns the stretches of runs that no compaction is using, newest first.
func freeSpans(s *manifest.State, held []manifest.RunID) (spans []span) {
	for i := range s.Runs {
		if n := len(spans); s.Compacting(i) || slices.Contains(held, s.Runs[i].ID) {
			continue
		} else if n > 0 && spans[n-1].last == i-1 {
			spans[n-1].last = i
		} else {
			spans = append(spans, span{i, i})
		}
	}
	return spans
}

// similar finds the newest tier: enough neighbouring runs of about one size.
func similar(sizes []float64, free span, p policy) (span, bool) {
	for first := free.first; first < free.last; first++ {
		last, largest := first, sizes[first]
		for last < free.last && sizes[last+1] <= p.spread*largest {
			last++
			largest = max(largest, sizes[last])
		}
		if last-first+1 >= p.fanIn {
			return span{first, last}, true
		}
	}
	return span{}, false
}

// cheapest returns the few neighbouring runs that are smallest together.
func cheapest(sizes []float64, free span) (best span) {
	const width = 4
	least := math.Inf(1)
	for first := free.first; first+width-1 <= free.last; first++ {
		var sum float64
		for _, size := range sizes[first : first+width] {
			sum += size
		}
		if sum < least {
			best, least = span{first, first + width - 1}, sum
		}
	}
	return best
}

// tableSize lets tables grow with the database, to keep the manifest small.
func tableSize(s *manifest.State) int {
	var total int64
	for i := range s.Runs {
		total += s.Runs[i].Totals().Size
	}
	return max(s.Settings.TableSize, int(min(total/1024, 4*int64(s.Settings.TableSize))))
}

func newCompaction(s *manifest.State, runs span, p policy) *manifest.Compaction {
	return &manifest.Compaction{
		Runs: runs.last - runs.first + 1, Into: s.Runs[runs.last].ID, Begun: s.Version, Parts: divide(s, runs, kv.Range{}, p),
	}
}

// divide splits keys into parts at the table boundaries of the longest run. If that would
// make too many, the last takes all the rest.
func divide(s *manifest.State, runs span, keys kv.Range, p policy) (parts []manifest.Part) {
	var total int64
	var longest []manifest.TableMeta
	for _, run := range s.Runs[runs.first : runs.last+1] {
		total += run.Bytes(keys)
		if tables := run.Within(keys); len(tables) >= len(longest) {
			longest = tables
		}
	}
	n := min(len(longest), 1+int(total/int64(max(tablesPerPart*tableSize(s), 1))))
	if p.cramped {
		n = len(longest)
	}
	for i := 1; i < min(n, maxParts); i++ {
		end := longest[i*len(longest)/n].Range().Start
		parts, keys.Start = append(parts, manifest.Part{Range: kv.Range{Start: keys.Start, End: end}}), end
	}
	return append(parts, manifest.Part{Range: keys})
}

// divideRest lays out more parts of each compaction whose only free part is its last,
// since that may be all the rest of a large one.
func divideRest(s *manifest.State, p policy) {
	for i := range s.Compactions {
		m := &s.Compactions[i]
		rest := slices.IndexFunc(m.Parts, func(part manifest.Part) bool { return part.Owner == 0 })
		if rest < 0 || rest < len(m.Parts)-1 {
			continue
		}
		first, last := s.Span(m)
		// One or two are about what a part of the usual size gives.
		if parts := divide(s, span{first, last}, m.Parts[rest].Range, p); len(parts) > 2 {
			m.Parts = append(m.Parts[:rest], parts...)
		}
	}
}

// Debt returns about how many bytes of s are waiting to be merged.
func Debt(s *manifest.State) (bytes int64) {
	s = s.Clone()
	for m := plan(s, busy, s.Time); m != nil; m = plan(s, busy, s.Time) {
		s.Compactions = append(s.Compactions, *m)
	}
	for _, m := range s.Compactions {
		first, last := s.Span(&m)
		for _, run := range s.Runs[first : last+1] {
			for _, part := range m.Parts {
				bytes += run.Bytes(part.Range)
			}
		}
	}
	return bytes
}
