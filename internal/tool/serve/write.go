package serve

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/slatekv/slatekv/db"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

const (
	maxRequestID = 128
	// receiptTTL is how long a request id is remembered.
	receiptTTL = time.Hour
)

// A receipt is the row that says that a request was applied. Its key holds the request's id,
// its value stands for the request, and its Seq is that of the commit.
type receipt struct{ key, value []byte }

func newReceipt(id string, value []byte) (*receipt, error) {
	if len(id) > maxRequestID {
		return nil, invalid("a request id may have %d bytes", maxRequestID)
	}
	return &receipt{[]byte(reservedPrefix + id), value}, nil
}

// find returns the reply to the request if that has been applied, or else db.ErrNotFound.
func (r *receipt) find(ctx context.Context, source db.Readable) (*api.WriteResponse, error) {
	row, err := source.GetRow(ctx, r.key, nil)
	if err != nil {
		return nil, err
	} else if !bytes.Equal(row.Value, r.value) {
		return nil, errReused
	}
	return &api.WriteResponse{Seq: uint64(row.Seq), Repeated: true}, nil
}

func (s *service) Write(ctx context.Context, r *api.WriteRequest) (*api.WriteResponse, error) {
	var b db.Batch
	if err := addChanges(ctx, &b, r.Changes); err != nil {
		return nil, err
	}
	if r.RequestId == "" {
		return s.commit(ctx, &b, r.Conditions)
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(r)
	if err != nil {
		return nil, invalid("a request id must be UTF-8")
	}
	sum := sha256.Sum256(encoded)
	receipt, err := newReceipt(r.RequestId, sum[:16])
	if err != nil {
		return nil, err
	}
	// This condition comes first, because a write that was applied has often undone its others.
	b.IfAbsent(receipt.key)
	b.PutExpiring(receipt.key, receipt.value, db.TTL(receiptTTL))
	reply, err := s.commit(ctx, &b, r.Conditions)
	if !errors.Is(err, db.ErrConflict) {
		return reply, err
	}
	reply, err = receipt.find(ctx, s.db)
	if !errors.Is(err, db.ErrNotFound) {
		return reply, err
	}
	// This node reads locally and is behind, or else the receipt has only just expired.
	if err := s.db.Sync(ctx); err != nil {
		return nil, err
	}
	reply, err = receipt.find(ctx, s.db)
	if errors.Is(err, db.ErrNotFound) {
		return nil, fmt.Errorf("%w: the request was applied about %v ago, and its id has just expired", errCondition, receiptTTL)
	}
	return reply, err
}

// commit writes b on further conditions. It returns db.ErrConflict only for one that b had before.
func (s *service) commit(ctx context.Context, b *db.Batch, conditions []*api.Condition) (*api.WriteResponse, error) {
	if err := admitItems(ctx, len(conditions)); err != nil {
		return nil, err
	}
	for i, c := range conditions {
		if err := checkKey(c.Key); err != nil {
			return nil, err
		}
		if equals, ok := c.Test.(*api.Condition_Equals); ok {
			b.IfEqual(c.Key, equals.Equals)
		} else if c.GetAbsent() {
			b.IfAbsent(c.Key)
		} else {
			return nil, invalid("condition %d needs equals, or absent set to true", i+1)
		}
	}
	seq, err := s.db.Write(ctx, b, nil)
	if row, ok := errors.AsType[*db.KeyError](err); ok && errors.Is(err, db.ErrConflict) {
		if i := slices.IndexFunc(conditions, func(c *api.Condition) bool { return bytes.Equal(c.Key, row.Key) }); i >= 0 {
			err = fmt.Errorf("condition %d does not hold, so %w", i+1, errCondition)
		}
	}
	return &api.WriteResponse{Seq: uint64(seq)}, err
}

func admitItems(ctx context.Context, n int) error {
	if n > maxItems {
		return invalid("it may have %d changes, and as many conditions", maxItems)
	}
	return callOf(ctx).hold(n * itemBytes)
}

func addChanges(ctx context.Context, b *db.Batch, changes []*api.Change) error {
	if err := admitItems(ctx, len(changes)); err != nil {
		return err
	}
	for i, change := range changes {
		var err error
		switch op := change.Op.(type) {
		case *api.Change_Put:
			err = addEntry(b.PutExpiring, op.Put)
		case *api.Change_Merge:
			err = addEntry(b.MergeExpiring, op.Merge)
		case *api.Change_Delete:
			b.Delete(op.Delete)
			err = checkKey(op.Delete)
		case *api.Change_DeleteRange:
			err = addDeleteRange(b, op.DeleteRange)
		default:
			err = invalid("it needs put, delete, merge or delete_range")
		}
		if err != nil {
			return fmt.Errorf("change %d: %w", i+1, err)
		}
	}
	return nil
}

func addEntry(add func(key, value []byte, e db.Expiry), entry *api.Entry) error {
	var expiry db.Expiry
	switch ttl, at := entry.GetTtl(), entry.GetExpires(); {
	case ttl != nil && !ttl.IsValid(), at != nil && (!at.IsValid() || at.Seconds <= 0):
		return invalid("its expiry is out of range")
	case ttl != nil:
		expiry = db.TTL(ttl.AsDuration())
	case at != nil:
		expiry = db.At(at.AsTime())
	case entry.GetPermanent():
		expiry = db.Never()
	}
	add(entry.Key, entry.Value, expiry)
	return checkKey(entry.Key)
}

func addDeleteRange(b *db.Batch, r *api.Range) error {
	keys, err := rangeOf(r)
	// The database refuses these ranges too, but would not know them once they were split.
	switch {
	case err != nil:
		return err
	case len(keys.End) == 0 && (len(keys.Start) == 0 || keys.End != nil):
		return invalid("a range to delete needs a prefix or a bound, and its end may not be empty")
	case len(keys.End) > 0 && bytes.Compare(keys.Start, keys.End) > 0:
		return invalid("the range to delete ends before it starts")
	}
	for _, part := range unreserved(keys) {
		b.DeleteRange(part)
	}
	return nil
}
