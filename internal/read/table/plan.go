package table

import (
	"sort"

	"github.com/slatekv/slatekv/sst"
)

const (
	// leastPlanned is the size below which a request is no quicker.
	leastPlanned = 16 << 10
	// mostAtFirst bounds the first request of a scan with a Limit. More comes sooner in parallel.
	mostAtFirst = 512 << 10
)

// plan finds the bytes that hold the entries of the Limit, from the current block on. It
// allows for a quarter more, since some may be dead and another request costs a round trip.
func (it *iterator) plan() {
	it.planned, it.likely = it.limit, 0
	if it.opts.Limit == 0 {
		return
	}
	rows, here := min(it.opts.Limit, it.r.info.Rows)*5/4, it.partition.Data(it.child)
	if it.opts.Reverse {
		far := it.m.holding(it.partition.RowsBefore(it.child) - rows)
		it.planned.Offset = max(it.limit.Offset, min(far.Offset, here.End-leastPlanned))
	} else {
		far := it.m.holding(it.partition.RowsBefore(it.child+1) + rows - 1)
		it.planned.End = min(it.limit.End, max(far.End, here.Offset+leastPlanned))
	}
	it.likely = int(it.opts.Share * float64(it.reach(here, sst.MaxSize).Len()))
}

// holding returns the narrowest span that is known to hold the row with this number, or
// else the nearest row.
func (m *meta) holding(row int64) sst.Span {
	return m.narrowest(func(x *sst.Index) int {
		return sort.Search(x.Len()-1, func(i int) bool { return x.RowsBefore(i+1) > row })
	})
}
