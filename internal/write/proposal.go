package write

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/manifest"
)

// ErrTooOld is the refusal of a proposal that began before all that the writer remembers.
// [Txn.Compare] can bring it up to date.
var ErrTooOld = errors.New("the transaction began too long ago to be checked")

// A Proposal is the commit of a transaction that ran apart from the writer.
type Proposal struct {
	// Depends names, as deletes and range deletes, what must not have changed after Since.
	Depends batch.Ops
	Since   kv.Seq
	Took    time.Duration // how long the transaction ran
	Final   bool          // if it is too old, that counts as a conflict
}

// BeginApart starts a transaction that takes over snap, and belongs to no writer. It
// ends with End, and commits only as a [Proposal].
func BeginApart(snap read.Snapshot, hooks *hook.Registry, settings manifest.Settings, o TxnOptions) *Txn {
	return &Txn{TxnOptions: o, origin: origin{Snapshot: snap}, hooks: hooks, defaultTTL: defaultTTL(settings), ops: batch.Borrow()}
}

// Propose returns the transaction's batch and what it depends on. They last until End.
func (t *Txn) Propose() (Submission, Proposal, error) {
	if t.ended {
		return Submission{}, Proposal{}, errEnded
	}
	t.gather()
	p := Proposal{Since: t.origin.Seq}
	for _, k := range t.depends.keys {
		p.Depends = p.Depends.Append(&batch.Op{Verb: batch.Delete, Key: k.key})
	}
	for _, r := range t.depends.ranges {
		p.Depends = p.Depends.Append(&batch.Op{Verb: batch.DeleteRange, Key: r.Start, Value: r.End})
	}
	return Submission{Ops: *t.ops, Merges: t.merges}, p, nil
}

// Compare returns ErrConflict unless all that a proposed transaction depends on reads the
// same in now. If it does, the transaction may as well have begun there.
func (t *Txn) Compare(ctx context.Context, now read.Snapshot) error {
	now.Now = t.origin.Now
	return t.depends.compare(ctx, &t.origin.Snapshot, &now)
}

// Decide commits one try of an update that runs apart from the writer, without waiting for
// it to be durable. After ErrConflict the update may hold a claim, until its next try or Leave.
func (u *Update) Decide(ctx context.Context, s *Submission, p *Proposal, again bool) (kv.Seq, error) {
	w := u.writer
	t, err := BeginTxn(ctx, w, TxnOptions{NoWait: true})
	if err != nil {
		return 0, err
	}
	t.place, t.hidden, t.from = u.place, true, s.Origin
	seq, lost, err := u.try(ctx, t, func(t *Txn) error {
		*t.ops, t.merges = append(*t.ops, s.Ops...), s.Merges
		t.depends.addWrites(p.Depends)
		return t.origin.backdate(p.Since, p.Final)
	})
	if !lost || !again {
		return seq, err
	}
	if err := u.prepareRetry(ctx, t, p.Took); err != nil {
		return 0, err
	}
	return 0, errConflict
}
