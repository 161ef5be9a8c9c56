package read

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/hotlist"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// sweepBytes is about how much one sweep reads, and so how long it holds a view.
	sweepBytes = 32 << 20
	// bulkRequest is about how much each of its requests brings.
	bulkRequest  = 1 << 20
	sweepsAtOnce = 3
	// sweepTries is how often a sweep starts or resumes, since each flush interrupts it.
	sweepTries = 4
	// restoreWithin ends the restoring in a handle whose few misses do not pay for it.
	restoreWithin = 15 * time.Minute
	// A sweep may take sweepGrace, and slowRequest for each request. A link that is slower
	// than that is better left to the reads that are waiting.
	sweepGrace, slowRequest = 3 * time.Second, 200 * time.Millisecond
)

var errCacheFull = errors.New("the row cache takes no more")

// A sweep is neighbouring spans of the hot list, which one scan reads.
type sweep struct {
	first, end   int
	bytes, reads int64
}

// planSweeps chooses the spans in which hot rows lie thickly enough, and orders them by the
// reads that a byte serves. It judges by the manifest alone, so a sparse span costs no request.
func planSweeps(list hotlist.List, runs []manifest.Run, bytesPerRow int64) (sweeps []sweep) {
	sizes := make([]int64, len(list))
	for _, r := range runs {
		for i := range r.Tables {
			keys := r.Tables[i].Range()
			first, last := list.Find(keys.Start), len(list)-1
			if len(keys.End) > 0 {
				last = max(first, list.Find(keys.End))
			}
			shares := int64(list[first:last+1].Len() + 1 + last - first)
			for span := first; span <= last; span++ {
				sizes[span] += r.Tables[i].Size * int64(list[span].Len()+1) / shares
			}
		}
	}
	for i, size := range sizes {
		if size > int64(list[i].Len()+1)*bytesPerRow {
			continue
		}
		if n := len(sweeps); n == 0 || sweeps[n-1].end != i || sweeps[n-1].bytes >= sweepBytes {
			sweeps = append(sweeps, sweep{first: i})
		}
		s := &sweeps[len(sweeps)-1]
		s.end, s.bytes, s.reads = i+1, s.bytes+size, s.reads+list[i].Reads()
	}
	sweeps = slices.DeleteFunc(sweeps, func(s sweep) bool { return s.reads == 0 })
	slices.SortStableFunc(sweeps, func(a, b sweep) int {
		return cmp.Compare(float64(b.reads)/float64(b.bytes+1), float64(a.reads)/float64(a.bytes+1))
	})
	return sweeps
}

// A restorer brings the rows of a hot list into the row cache. It makes requests only as the
// handle's own misses pay for them, and reads ahead in the memory of compactions.
type restorer struct {
	tree  *Tree
	list  hotlist.List
	terms HotTerms
	spent atomic.Int64 // misses
}

// restoreRows returns the first error of a sweep. One bad table does not stop the others.
func (t *Tree) restoreRows(ctx context.Context, list hotlist.List, terms HotTerms) error {
	ctx, cancel := context.WithTimeout(ctx, restoreWithin)
	defer cancel()
	r := &restorer{tree: t, list: list, terms: terms}
	var group errgroup.Group
	group.SetLimit(sweepsAtOnce)
	for _, s := range planSweeps(list, t.State().Runs, terms.BytesPerRow) {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error {
			err := r.sweep(ctx, list.Keys(s.first, s.end))
			if errors.Is(err, errCacheFull) || errors.Is(err, context.DeadlineExceeded) {
				cancel()
			}
			if ctx.Err() != nil {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

func (r *restorer) sweep(ctx context.Context, keys kv.Range) error {
	for range sweepTries {
		requests, err := r.cost(ctx, keys)
		misses := &r.tree.tables.Limits().Misses
		if err := cmp.Or(misses.Await(ctx, r.spent.Add(requests*r.terms.MissesPerRequest)), err); err != nil {
			return err
		}
		scanning, cancel := context.WithTimeout(ctx, sweepGrace+time.Duration(requests)*slowRequest)
		keys.Start, err = r.scan(scanning, keys)
		cancel()
		if keys.Start == nil {
			return err
		}
	}
	return nil
}

// cost returns about how many requests a scan of keys will make.
func (r *restorer) cost(ctx context.Context, keys kv.Range) (requests int64, err error) {
	snap, err := r.tree.SnapshotAt(0)
	if err != nil {
		return 0, err
	}
	defer snap.Release()
	for _, each := range snap.view.runs {
		for handle, part := range each.Tables(keys) {
			_, size, err := handle.Estimate(ctx, part)
			requests += 2 + size/bulkRequest
			if err != nil {
				return requests, err
			}
		}
	}
	return requests, nil
}

// scan offers the cache what the runs say of the listed keys, as a get of each would. It leaves
// out the rows that need more than that: operands and separated values. If a flush makes its
// view too old for the cache, it returns the key at which to resume.
func (r *restorer) scan(ctx context.Context, keys kv.Range) (resume []byte, err error) {
	r.tree.installing.Lock() // the view is behind the cache's generation until an install ends
	snap, err := r.tree.SnapshotAt(0)
	r.tree.installing.Unlock()
	if err != nil {
		return nil, err
	}
	defer snap.Release()
	var merger run.MergingIterator
	merger.Init(ctx, table.IterOptions{Range: keys, Pace: table.Bulk})
	defer merger.Close()
	for _, each := range snap.view.runs {
		merger.AddRun(each)
	}
	merger.Seek(nil)
	rows, at := r.tree.rows, r.list.Find(keys.Start)
	var taken, refused int
	for e := merger.Next(); e != nil; e = merger.Next() {
		for !kv.Below(e.Key, r.list.Keys(at, at+1).End) {
			at++
		}
		switch n := r.list[at].Count(e.Key); {
		case n == 0 || e.Separated || !snap.live(e):
		case rows.Restore(e.Key, kv.HashOf(e.Key), snap.view.gen, cached(e), n):
			taken++
		case !rows.Current(snap.view.gen):
			return bytes.Clone(e.Key), nil
		default:
			refused++
		}
	}
	if refused > 3*taken+64 {
		return nil, errCacheFull
	}
	return nil, merger.Err()
}
