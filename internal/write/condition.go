package write

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

// conditionsAtOnce is how many rows of a batch's conditions are fetched, and held, together.
const conditionsAtOnce = 128

// require makes the transaction depend on its conditions, and fails unless all hold.
func (t *Txn) require(ctx context.Context, conditions batch.Ops) error {
	var keys [][]byte
	var c batch.Op
	for rest := conditions; rest.Next(&c); {
		t.MarkRead(c.Key)
		keys = append(keys, c.Key)
	}
	for some := range slices.Chunk(keys, conditionsAtOnce) {
		values, err := t.origin.GetMany(ctx, some, false)
		if err != nil {
			return err
		}
		for _, value := range values {
			conditions.Next(&c)
			if why := untrue(&c, value); why != "" {
				return kv.ForKey(c.Key, fmt.Errorf("%w: a condition of the batch does not hold: %s", kv.ErrConflict, why))
			}
		}
	}
	return nil
}

// untrue says why a condition does not hold, if it does not. A nil value is an absent row.
func untrue(condition *batch.Op, value []byte) string {
	switch wanted := condition.Verb == batch.Put; {
	case !wanted && value != nil:
		return "the row exists"
	case wanted && value == nil:
		return "the row is absent"
	case wanted && !bytes.Equal(value, condition.Value):
		return "the row has another value"
	}
	return ""
}
