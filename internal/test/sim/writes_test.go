package sim

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/slatekv/slatekv/db"
)

func (c *client) put(key int) change {
	put := change{op: db.OpPut, key: keyName(key), value: c.padded()}
	if c.dice.oneIn(6) {
		put.expires = time.Now().Unix() + 1 + c.dice.Int64N(60)
	}
	return put
}

func (c *client) changes() []change {
	changes := make([]change, 1+c.dice.IntN(pick(c.dice, 1, 4, 12)))
	for i := range changes {
		key := c.dice.IntN(c.keys)
		switch changes[i] = c.put(key); {
		case c.dice.oneIn(40):
			changes[i] = change{op: db.OpDeleteRange, key: keyName(key), value: keyName(key + 1 + c.dice.IntN(c.keys-key))}
		case c.dice.oneIn(5):
			changes[i] = change{op: db.OpDelete, key: keyName(key)}
		case c.dice.oneIn(2):
			changes[i].op = db.OpMerge
		}
	}
	if c.moody && c.dice.oneIn(3) {
		return c.provoke(changes)
	}
	return changes
}

// commit runs a call that may give w a number, and records what the caller learns.
func (c *client) commit(what string, w *write, noWait bool, f func(context.Context) (db.Seq, error), permitted ...error) bool {
	w.by, w.called, w.unlogged = c.handle, c.tick(), w.unlogged || c.unlogged
	began := time.Now()
	ok := c.try(what, func(ctx context.Context) (err error) {
		w.seq, err = f(ctx)
		if unknown, ok := errors.AsType[*db.OutcomeUnknownError](err); ok {
			w.seq = unknown.Seq
		} else if err != nil {
			w.seq = 0
		}
		return err
	}, permitted...)
	if w.seq == 0 {
		return ok
	}
	c.notef("%s %d (no wait: %v, returned nil: %v) at tick %d: %v", what, w.seq, noWait, ok, w.called, w.changes)
	c.record(func() {
		c.writes = append(c.writes, w)
		if ok {
			c.shown = max(c.shown, w.seq)
		}
	})
	if ok && !noWait {
		c.told(w.seq, false)
		c.record(func() { c.memories = append(c.memories, memory{w, began, time.Now()}) })
	}
	return ok
}

func (c *client) write(noWait bool) bool {
	w := &write{changes: c.changes()}
	return c.commit("write", w, noWait, func(ctx context.Context) (db.Seq, error) {
		return c.db.Write(ctx, batchOf(w.changes), &db.WriteOptions{NoWait: noWait})
	})
}

func (c *client) ingest() bool {
	w := &write{unlogged: true}
	for key := c.dice.IntN(c.keys); key < c.keys; key += 1 + c.dice.IntN(4) {
		w.changes = append(w.changes, c.put(key))
	}
	return c.commit("ingest", w, false, func(ctx context.Context) (db.Seq, error) {
		return c.db.Ingest(ctx, func(yield func(db.Row, error) bool) {
			for _, each := range w.changes {
				if !yield(db.Row{Key: []byte(each.key), Value: []byte(each.value), Expires: each.deadline()}, nil) {
					return
				}
			}
		})
	})
}

// transfer moves money between two accounts, in a transaction that also reads
// other keys. If it is serializable, all that it read must still hold at its commit.
func (c *client) transfer() bool {
	o := &db.TxnOptions{SnapshotIsolation: c.dice.oneIn(4), NoWait: c.noWait && c.dice.oneIn(2)}
	w, readOnly := &write{}, c.dice.oneIn(5)
	var s *sight
	ok := c.commit("transfer", w, o.NoWait, func(ctx context.Context) (db.Seq, error) {
		s = c.look("transaction", latest)
		return c.db.UpdateWith(ctx, o, func(tx *db.Txn) error {
			began := time.Now()
			cells, err := c.query(ctx, tx, false)
			w.changes, s.reads = nil, nil
			from, amount := c.dice.IntN(len(accounts)), 1+c.dice.IntN(100)
			for i, gain := range []int{-amount, amount} {
				if err != nil {
					return err
				}
				var account cell
				account, err = get(ctx, tx, accounts[(from+i)%len(accounts)], nil)
				cells = append(cells, account)
				w.changes = append(w.changes, change{op: db.OpPut, key: account.key, value: strconv.Itoa(balance(account) + gain)})
			}
			s.add(cells, began, began)
			if err != nil || readOnly {
				return err
			}
			sleep(ctx, c.dice.upTo(pick(c.dice, 0, 100*time.Millisecond, time.Second))) // for a rival to come between
			return errors.Join(tx.Put([]byte(w.changes[0].key), []byte(w.changes[0].value)), tx.Put([]byte(w.changes[1].key), []byte(w.changes[1].value)))
		})
	})
	if w.seq != 0 && !o.SnapshotIsolation {
		s.what, s.exact, s.seq = "committed transaction", true, w.seq-1
	}
	if ok && !o.NoWait {
		s.level = durableOnly
	}
	if ok || w.seq != 0 {
		s.fix()
		s.submit()
	}
	return ok
}
