package sim

import (
	"context"
	"time"

	"github.com/slatekv/slatekv/db"
)

// survey runs a slow update, which scans a range that others keep writing and so soon claims
// it. All that it read must hold at its commit, and it must not lose under its claim. Now and
// then one try makes a write of its own beside the transaction, or outstays its claim.
func (c *client) survey() bool {
	from := c.dice.IntN(c.keys)
	keys := db.Range{Start: []byte(keyName(from)), End: []byte(keyName(c.keys))}
	length, unrulyTry := time.Second/2+c.dice.upTo(3*time.Second), 1+c.dice.IntN(12)
	w := &write{changes: []change{{op: db.OpPut, key: keyName(from), value: c.padded()}}}
	var s *sight
	var began, ended []time.Time
	ok := c.commit("survey", w, false, func(ctx context.Context) (db.Seq, error) {
		s = c.look("transaction", latest)
		return c.db.UpdateWith(ctx, nil, func(tx *db.Txn) error {
			now := time.Now()
			began = append(began, now)
			// A claim outlasts two tries. If neither the second try nor the third can have
			// outlasted one, then one of them had a claim from start to finish.
			if len(began) == 4 && unrulyTry > 3 && began[2].Sub(ended[0]) < 2*length && now.Sub(ended[1]) < 2*length {
				c.failf("%s: an update of %v lost three times", c.name, length)
			}
			defer func() { ended = append(ended, time.Now()) }()
			cells, err := c.scan(ctx, tx, keys, &db.ScanOptions{})
			if err != nil {
				return err
			}
			s.reads = nil
			s.add(cells, now, now)
			sleep(ctx, length)
			if len(began) == unrulyTry {
				pick(c.dice, func() { c.write(false) }, func() { sleep(ctx, 3*length) })()
			}
			return tx.Put([]byte(w.changes[0].key), []byte(w.changes[0].value))
		})
	})
	if w.seq != 0 {
		s.what, s.exact, s.seq = "committed survey", true, w.seq-1
		s.fix()
		s.submit()
	}
	return ok
}
