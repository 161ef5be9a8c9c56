package node

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
)

// A desk carries out the requests of one node, over one link or from the writer's own process.
type desk struct {
	tenure *tenure
	from   manifest.NodeID // zero for the writer's own

	mu     sync.Mutex
	jobs   map[Job]leaver // between two of their requests
	closed bool
}

// A leaver is an update or an ingest.
type leaver interface{ Leave() (lapsed bool) }

func newDesk(t *tenure, from manifest.NodeID) *desk {
	return &desk{tenure: t, from: from, jobs: map[Job]leaver{}}
}

func (d *desk) call(ctx context.Context, r *Request) (reply Reply, err error) {
	t := d.tenure
	if !t.serving() {
		return reply, errNotServed
	}
	switch r.Kind {
	case Ask:
		reply, err = t.answer(ctx)
	case Hurry:
		reply.Read = t.hurry(r.Seq, r.Key)
	case Commit:
		reply, err = d.commit(ctx, r)
	case Rows:
		err = d.rows(ctx, r)
	case Publish:
		reply.Seq, err = d.publish(ctx, r)
	case Restore:
		reply.Seq, err = numbered(t.Writer.Restore(ctx, d.origin(r.Job), r.Restoration.At, r.Restoration.Keys))
	case Flush:
		err = t.Writer.Flush(ctx)
	case Compact:
		err = t.Compact(ctx, *r.Compaction)
	default:
		err = fmt.Errorf("%w: the writer runs an older release, which does not know this call", kv.ErrInvalid)
	}
	if err != nil && !t.serving() {
		return Reply{}, errNotServed
	}
	return reply, err
}

// numbered takes the outcome of an ingest or a restore. Once that has a number, it is for its
// sender to find out whether it becomes durable.
func numbered(seq kv.Seq, err error) (kv.Seq, error) {
	if seq != 0 {
		return seq, nil
	}
	return 0, err
}

func (d *desk) origin(job Job) batch.Origin {
	if d.from == (manifest.NodeID{}) {
		return batch.Origin{}
	}
	return originOf(d.from, job)
}

func (d *desk) commit(ctx context.Context, r *Request) (reply Reply, err error) {
	w := d.tenure.Writer
	if r.Merges && w.Hooks.Current().Operator == nil {
		return reply, fmt.Errorf("%w: Merge needs a merge operator, which the node that is the writer lacks", kv.ErrInvalid)
	}
	s := write.Submission{Ops: r.ops, Conditions: r.Conditions, Merges: r.Merges, Show: r.Show, Origin: d.origin(r.Job)}
	if r.Proposal == nil {
		reply.Seq, reply.Read, err = w.Submit(ctx, &s)
	} else {
		reply.Seq, err = d.decide(ctx, &s, r)
	}
	if !r.Show {
		w.Hurry(max(reply.Seq, reply.Read))
	}
	if reply.Seq == 0 && len(r.Conditions) > 0 { // this was a read, which the WAL does not fence
		if _, err := d.tenure.answer(ctx); err != nil {
			return Reply{}, err
		}
	}
	return reply, err
}

func (d *desk) decide(ctx context.Context, s *write.Submission, r *Request) (kv.Seq, error) {
	u, _ := d.take(r.Job).(*write.Update)
	if u == nil {
		u = d.tenure.Writer.NewUpdate()
	}
	seq, err := u.Decide(ctx, s, r.Proposal, r.Again)
	if r.Again && (errors.Is(err, kv.ErrConflict) || errors.Is(err, write.ErrTooOld)) {
		d.keep(ctx, r.Job, u)
	} else {
		u.Leave()
	}
	return seq, err
}

func (d *desk) rows(ctx context.Context, r *Request) error {
	in, _ := d.take(r.Job).(*ingest)
	if in == nil && r.Again {
		return errNotServed // the desk has closed
	} else if in == nil {
		in = startIngest(d.tenure.Writer, d.origin(r.Job))
	}
	defer d.keep(ctx, r.Job, in)
	return in.add(ctx, r.ops)
}

func (d *desk) publish(ctx context.Context, r *Request) (kv.Seq, error) {
	in, _ := d.take(r.Job).(*ingest)
	if in == nil {
		return 0, errNotServed
	}
	defer in.Leave()
	return in.publish(ctx)
}

// take returns what is kept for a job, or nil. The caller must keep it again, or leave it.
func (d *desk) take(job Job) leaver {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.jobs[job]
	delete(d.jobs, job)
	return l
}

// keep holds l for the job's next request, unless there will be none.
func (d *desk) keep(ctx context.Context, job Job, l leaver) {
	d.mu.Lock()
	kept := !d.closed && ctx.Err() == nil
	if kept {
		d.jobs[job] = l
	}
	d.mu.Unlock()
	if !kept {
		l.Leave()
	}
}

func (d *desk) end(job Job) {
	if l := d.take(job); l != nil {
		l.Leave()
	}
}

func (d *desk) close() {
	d.mu.Lock()
	jobs := d.jobs
	d.jobs, d.closed = nil, true
	d.mu.Unlock()
	for _, l := range jobs {
		l.Leave()
	}
}
