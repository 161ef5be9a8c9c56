package storetest

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

type fault string

const (
	outage    fault = "outage"
	slowDown  fault = "503"
	denied    fault = "403"
	invalid   fault = "400"
	full      fault = "full store"
	conflict  fault = "409"
	lostReply fault = "lost reply"
	late      fault = "late write"
	cutBody   fault = "cut-off body"
	hang      fault = "hang"
)

func (f fault) err() error {
	kind := objstore.ErrUnavailable
	switch f {
	case denied:
		kind = objstore.ErrDenied
	case invalid:
		kind = objstore.ErrInvalid
	case full:
		kind = objstore.ErrFull
	}
	return fmt.Errorf("%w: injected %s", kind, f)
}

// A plan is the fate of one request.
type plan struct {
	Faults
	event               Event
	fault               fault
	there, back, lateBy time.Duration
	upload              int        // the size of the request's body
	download            func() int // the size of the reply's body, if it has one
}

func (f *Faulty) plan(e Event) plan {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.log.byOp[e.Op]++
	f.log.total++
	e.N = f.log.total
	p := plan{Faults: f.faults, event: e}
	upTo := func(d time.Duration) time.Duration { return time.Duration(f.rand.Int64N(int64(max(d, 0)) + 1)) }
	p.there, p.back = p.Latency/2+upTo(p.Delay), p.Latency/2+upTo(p.Delay)
	p.lateBy = upTo(cmp.Or(p.LateBy, 10*time.Second))
	meets := func(share float64) bool { return f.rand.Float64() < share }
	switch {
	case p.Outage:
		p.fault = outage
	case p.Full && e.Op == Put:
		p.fault = full
	case p.Refused > 0 && meets(p.Refused):
		p.fault = []fault{denied, invalid}[f.rand.IntN(2)]
	case meets(p.Unavailable):
		p.fault = slowDown
	case meets(p.Hang):
		p.fault = hang
	case e.Cond != objstore.Condition{} && meets(p.Conflict):
		p.fault = conflict
	case (e.Op == Put || e.Op == Delete) && meets(p.Late):
		p.fault = late
		if f.appends {
			p.fault = lostReply
		}
	case (e.Op == Get || e.Op == ReadAt) && meets(p.CutBody):
		p.fault = cutBody
	case meets(p.LostReply):
		p.fault = lostReply
	}
	return p
}

// run takes a request there and back.
func (f *Faulty) run(ctx context.Context, p plan, request func(context.Context) error) (err error) {
	defer func() { f.record(p.event, "->", err) }()
	if err := f.travel(ctx, p.there); err != nil {
		return err
	}
	if p.Link != nil {
		if err := f.carry(ctx, &p.Link.up, p.upload); err != nil {
			return err
		}
	}
	if err := f.pass(ctx, p.event); err != nil {
		return err
	}
	apply := func() error { return f.apply(func() error { return request(context.WithoutCancel(ctx)) }) }
	switch p.fault {
	case outage, slowDown, conflict, denied, invalid, full:
		err = p.fault.err()
	case hang:
		err = f.wait(ctx, nil)
	case late:
		f.late.Add(1)
		time.AfterFunc(p.lateBy, func() {
			defer f.late.Done()
			f.record(p.event, "lands late ->", apply())
		})
		err = p.fault.err()
	case lostReply, cutBody:
		f.record(p.event, "applied ->", apply())
		err = p.fault.err()
	default:
		err = apply()
	}
	after := p.event
	after.After, after.Err = true, err
	if err := f.pass(ctx, after); err != nil {
		return err
	}
	if err := f.travel(ctx, p.back); err != nil {
		return err
	}
	if p.Link != nil && p.download != nil && err == nil {
		transfer.Announce(ctx, int64(p.download()))
		err = f.carry(ctx, &p.Link.down, p.download())
	}
	return cmp.Or(f.awake(), err)
}

func (f *Faulty) apply(request func() error) error {
	var dead bool
	f.update(func() { dead = f.dead; f.applying++ })
	defer f.update(func() { f.applying-- })
	if dead {
		return ErrKilled
	}
	return request()
}

// pass calls the hook, and returns when the process is running.
func (f *Faulty) pass(ctx context.Context, e Event) error {
	if err := f.awake(); err != nil {
		return err
	}
	var hook Hook
	f.update(func() { hook = f.hook })
	if hook == nil {
		return nil
	}
	if err := hook(ctx, e); err != nil {
		return err
	}
	return f.awake()
}

func (f *Faulty) awake() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.frozen && !f.dead {
		f.changed.Wait()
	}
	if f.dead {
		return ErrKilled
	}
	return nil
}

func (f *Faulty) travel(ctx context.Context, d time.Duration) error {
	if d <= 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	return f.wait(ctx, time.After(d))
}

func (f *Faulty) wait(ctx context.Context, until <-chan time.Time) error {
	select {
	case <-until:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-f.killed:
		return ErrKilled
	}
}
