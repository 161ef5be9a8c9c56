package serve

import (
	"cmp"
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	"github.com/slatekv/slatekv/db"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// transactionReceipt is the value of a transaction's receipt. It is no hash, because a second
// run may read other rows than the first, and so make other changes.
const transactionReceipt = "transaction"

func (s *service) Transact(ctx context.Context, stream *connect.BidiStream[api.TransactRequest, api.TransactResponse]) error {
	var tx *db.Txn
	call := callOf(ctx)
	for {
		r, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var reply *api.TransactResponse
		switch begin := r.GetBegin(); {
		case (begin == nil) == (tx == nil):
			return invalid("the first step of a transaction is begin, and no other is")
		case begin == nil:
			reply, err = step(ctx, tx, r)
		default:
			if tx, err = s.db.Begin(ctx, nil); err != nil {
				return err
			}
			defer tx.Rollback(ctx)
			reply, err = claim(ctx, tx, begin.RequestId)
		}
		if err != nil {
			return err
		}
		if err := stream.Send(reply); err != nil || reply.GetCommitted() != nil {
			return err
		}
		call.keep(call.expected) // the transaction still has the keys and changes that were sent
	}
}

// claim puts the receipt for id into tx, or else ends tx and returns the commit that has it.
// Two runs at once both read the receipt, and so conflict.
func claim(ctx context.Context, tx *db.Txn, id string) (*api.TransactResponse, error) {
	receipt, err := newReceipt(id, []byte(transactionReceipt))
	if err != nil || id == "" {
		return &api.TransactResponse{}, err
	}
	earlier, err := receipt.find(ctx, tx)
	if errors.Is(err, db.ErrNotFound) {
		return &api.TransactResponse{}, tx.PutExpiring(receipt.key, receipt.value, db.TTL(receiptTTL))
	}
	// A transaction sees commits that are not yet durable, and Rollback waits until they are.
	return &api.TransactResponse{Result: &api.TransactResponse_Committed{Committed: earlier}}, cmp.Or(tx.Rollback(ctx), err)
}

func step(ctx context.Context, tx *db.Txn, r *api.TransactRequest) (*api.TransactResponse, error) {
	switch step := r.Step.(type) {
	case *api.TransactRequest_Get:
		row, err := get(ctx, tx, step.Get.Key, callOf(ctx).hold)
		return &api.TransactResponse{Result: &api.TransactResponse_Get{Get: row}}, err
	case *api.TransactRequest_Scan:
		page, err := scan(ctx, tx, step.Scan)
		return &api.TransactResponse{Result: &api.TransactResponse_Scan{Scan: page}}, err
	case *api.TransactRequest_Write_:
		return &api.TransactResponse{}, apply(ctx, tx, step.Write.Changes)
	case *api.TransactRequest_Commit_:
		seq, err := tx.Commit(ctx)
		return &api.TransactResponse{Result: &api.TransactResponse_Committed{Committed: &api.WriteResponse{Seq: uint64(seq)}}}, err
	}
	return nil, invalid("a step needs get, scan, write or commit")
}

func apply(ctx context.Context, tx *db.Txn, changes []*api.Change) error {
	var b db.Batch
	if err := addChanges(ctx, &b, changes); err != nil {
		return err
	}
	for c, err := range b.Changes() {
		switch {
		case err != nil:
		case c.Op == db.OpPut:
			err = tx.PutExpiring(c.Key, c.Value, c.Expiry)
		case c.Op == db.OpMerge:
			err = tx.MergeExpiring(c.Key, c.Value, c.Expiry)
		case c.Op == db.OpDelete:
			err = tx.Delete(c.Key)
		default:
			err = tx.DeleteRange(c.Range)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
