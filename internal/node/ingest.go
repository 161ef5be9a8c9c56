package node

import (
	"cmp"
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/write"
)

const (
	// chunkBytes is about how much of an ingest one request carries.
	chunkBytes = 1 << 20
	// keptBytes is how much of an ingest is kept, to be sent again after a failover.
	keptBytes = 64 << 20
)

var errCutShort = fmt.Errorf("%w: the way to the writer changed after more than %d MiB of the ingest had been sent; none of it has appeared, so start it again", kv.ErrUnavailable, keptBytes>>20)

// An upload is the sending end of an ingest.
type upload struct {
	node    *Node
	job     Job
	chunks  []batch.Ops
	bytes   int
	dropped bool   // chunks lacks the first ones
	route   *route // which has had the first sent of chunks
	sent    int
}

// Ingest sends the puts that fill adds to the writer, which publishes them as one batch.
func (n *Node) Ingest(ctx context.Context, fill write.Filler) (kv.Seq, error) {
	u := &upload{node: n, job: n.newJob()}
	defer func() { // fill is the program's code, and may panic
		if u.route != nil {
			u.route.end(u.job)
		}
	}()
	var chunk batch.Ops
	err := fill(func(put *batch.Op) error {
		if chunk = chunk.Append(put); len(chunk) < chunkBytes {
			return nil
		}
		u.add(chunk)
		chunk = make(batch.Ops, 0, chunkBytes+chunkBytes/8)
		return n.repeat(ctx, false, func(r *route) error { return u.send(ctx, r) })
	})
	if err != nil || u.bytes+len(chunk) == 0 {
		return 0, err
	}
	u.add(chunk)
	return n.commit(ctx, &Request{Kind: Publish, Job: u.job}, func(r *route) error { return u.send(ctx, r) })
}

func (u *upload) add(chunk batch.Ops) {
	if u.bytes > keptBytes {
		u.chunks, u.sent, u.dropped = nil, 0, true
	}
	u.chunks, u.bytes = append(u.chunks, chunk), u.bytes+len(chunk)
}

// send gives r all the chunks that it lacks.
func (u *upload) send(ctx context.Context, r *route) error {
	if r != u.route && u.dropped {
		return errCutShort
	} else if r != u.route {
		u.route, u.sent = r, 0
	}
	for ; u.sent < len(u.chunks); u.sent++ {
		first := u.sent == 0 && !u.dropped
		if _, err := r.call(ctx, &Request{Kind: Rows, Job: u.job, ops: u.chunks[u.sent], Again: !first}); err != nil {
			return err
		}
	}
	return nil
}

// An ingest is the writer's end.
type ingest struct {
	chunks chan batch.Ops // closed to publish
	cancel context.CancelFunc
	done   chan struct{}
	seq    kv.Seq
	err    error
}

func startIngest(w *write.Writer, origin batch.Origin) *ingest {
	ctx, cancel := context.WithCancel(w.Life)
	in := &ingest{chunks: make(chan batch.Ops, 1), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(in.done)
		in.seq, in.err = w.Ingest(ctx, origin, func(add func(*batch.Op) error) error { return in.fill(ctx, add) })
	}()
	return in
}

func (in *ingest) fill(ctx context.Context, add func(*batch.Op) error) error {
	var put batch.Op
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case chunk, more := <-in.chunks:
			if !more {
				return nil
			}
			for chunk.Next(&put) {
				if err := add(&put); err != nil {
					return err
				}
			}
		}
	}
}

func (in *ingest) add(ctx context.Context, chunk batch.Ops) error {
	select {
	case in.chunks <- chunk:
		return nil
	case <-in.done:
		return in.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// publish returns the ingest's number, if it got one. The caller waits for that to be durable.
func (in *ingest) publish(ctx context.Context) (kv.Seq, error) {
	close(in.chunks)
	defer context.AfterFunc(ctx, in.cancel)()
	<-in.done
	return numbered(in.seq, cmp.Or(ctx.Err(), in.err))
}

// Leave gives the ingest up, unless it has a number.
func (in *ingest) Leave() (lapsed bool) {
	in.cancel()
	<-in.done
	return false
}
