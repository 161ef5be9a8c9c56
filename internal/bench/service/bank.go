package service

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

// The bank's rows:
//
//	a<number>  an account: its balance, and how many transfers it has paid
//	n          the number of the next request, written with each batch of them
//	q<number>  a request that waits: from, to, amount
const (
	accountTag, queueTag = 'a', 'q'
	bankAccounts         = 10_000
	openingBalance       = 1 << 50 // no run can spend it, so the outcome does not depend on order
)

var nextRequestKey = []byte("n")

// A requestID numbers a transfer, from zero, in the order of the queue.
type requestID uint64

func tagged(dst []byte, tag byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(dst[:0], tag), n)
}

type request struct{ from, to, amount uint32 }

func (r request) encode(dst []byte) []byte {
	be := binary.BigEndian
	return be.AppendUint32(be.AppendUint32(be.AppendUint32(dst[:0], r.from), r.to), r.amount)
}

type account struct{ balance, paid uint64 }

func (a account) encode(dst []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst[:0], a.balance), a.paid)
}

func decodeAccount(value []byte) (account, error) {
	if len(value) != 16 {
		return account{}, harness.Wrong("an account holds %.24x", value)
	}
	return account{binary.BigEndian.Uint64(value), binary.BigEndian.Uint64(value[8:])}, nil
}

// A shape says where transfers contend.
type shape struct {
	name                      string
	hotSource, hotDestination bool
	published                 string
}

// request returns the transfer of a number. Accounts 0 and 1 are the hot ones.
func (s shape) request(id requestID) request {
	var random rand.PCG
	random.Seed(uint64(id), 0x5eed)
	from := dataset.Uniform(&random, bankAccounts-2)
	to := (from + 1 + dataset.Uniform(&random, bankAccounts-3)) % (bankAccounts - 2)
	r := request{uint32(from) + 2, uint32(to) + 2, uint32(random.Uint64()%100) + 1}
	if s.hotSource {
		r.from = 0
	}
	if s.hotDestination {
		r.to = 1
	}
	return r
}

// An applier applies requests. It is for one goroutine.
type applier struct {
	key, value []byte
	attempts   int64
}

func newApplier() *applier { return &applier{key: make([]byte, 0, 9), value: make([]byte, 0, 16)} }

var noWaitTxn = &db.TxnOptions{NoWait: true}

// apply checks the funds, moves them and removes the request, in one transaction.
func (c *applier) apply(ctx context.Context, d *db.DB, id requestID) (db.Seq, error) {
	return d.UpdateWith(ctx, noWaitTxn, func(tx *db.Txn) error {
		c.attempts++
		value, err := c.get(ctx, tx, queueTag, uint64(id), 12)
		if err != nil {
			return err
		}
		r := request{binary.BigEndian.Uint32(value), binary.BigEndian.Uint32(value[4:]), binary.BigEndian.Uint32(value[8:])}
		from, err := c.account(ctx, tx, r.from)
		if err != nil {
			return err
		} else if from.balance < uint64(r.amount) {
			return harness.Wrong("account %d has only %d left", r.from, from.balance)
		}
		to, err := c.account(ctx, tx, r.to)
		if err != nil {
			return err
		}
		r.move(&from, &to)
		return errors.Join(
			tx.Put(tagged(c.key, accountTag, uint64(r.from)), from.encode(c.value)),
			tx.Put(tagged(c.key, accountTag, uint64(r.to)), to.encode(c.value)),
			tx.Delete(tagged(c.key, queueTag, uint64(id))),
		)
	})
}

func (r request) move(from, to *account) {
	from.balance -= uint64(r.amount)
	from.paid++
	to.balance += uint64(r.amount)
}

func (c *applier) account(ctx context.Context, tx *db.Txn, number uint32) (account, error) {
	value, err := c.get(ctx, tx, accountTag, uint64(number), 16)
	if err != nil {
		return account{}, err
	}
	return decodeAccount(value)
}

// get reads a row that must exist and have a size.
func (c *applier) get(ctx context.Context, tx *db.Txn, tag byte, n uint64, size int) ([]byte, error) {
	value, err := tx.GetInto(ctx, c.value, tagged(c.key, tag, n))
	if errors.Is(err, db.ErrNotFound) || err == nil && len(value) != size {
		return nil, harness.Wrong("row %c%d is missing or malformed: %.24x", tag, n, value)
	}
	return value, err
}

// books are what the accounts must hold once the first requests have been applied.
type books struct {
	accounts [bankAccounts]account
	requests requestID
}

// openBooks writes the opening balances.
func openBooks(ctx context.Context, d *db.DB) (*books, error) {
	b := new(books)
	var batch db.Batch
	for n := range b.accounts {
		b.accounts[n].balance = openingBalance
		batch.Put(tagged(nil, accountTag, uint64(n)), b.accounts[n].encode(nil))
	}
	_, err := d.Write(ctx, &batch, nil)
	return b, err
}

// enter adds the requests up to end, which all have one shape.
func (b *books) enter(s shape, end requestID) {
	for ; b.requests < end; b.requests++ {
		r := s.request(b.requests)
		r.move(&b.accounts[r.from], &b.accounts[r.to])
	}
}

// reconcile compares every account with the books. It returns how many of their
// requests were never applied, and fails if there is any difference.
func (b *books) reconcile(ctx context.Context, d *db.DB) (lost int64, err error) {
	var n, differ int
	for row, err := range d.Scan(ctx, db.Prefix([]byte{accountTag}), &db.ScanOptions{Borrow: true}) {
		if err != nil {
			return 0, err
		}
		have, err := decodeAccount(row.Value)
		if err != nil {
			return 0, err
		} else if n == bankAccounts || string(row.Key) != string(tagged(nil, accountTag, uint64(n))) {
			return 0, harness.Wrong("key %.24x is in the place of account %d", row.Key, n)
		}
		if want := b.accounts[n]; have != want {
			differ++
			lost += max(0, int64(want.paid-have.paid))
		}
		n++
	}
	differ += bankAccounts - n
	if differ > 0 {
		return lost, harness.Wrong("%d accounts differ from the books, and %d transfers were lost", differ, lost)
	}
	return 0, nil
}

// queued returns the requests from first on that have not been applied.
func queued(ctx context.Context, d *db.DB, first requestID) (ids []requestID, err error) {
	keys := db.Range{Start: tagged(nil, queueTag, uint64(first)), End: []byte{queueTag + 1}}
	for row, err := range d.Scan(ctx, keys, &db.ScanOptions{Borrow: true}) {
		if err != nil {
			return nil, err
		} else if len(row.Key) != 9 {
			return nil, harness.Wrong("the queue holds key %.24x", row.Key)
		}
		ids = append(ids, requestID(binary.BigEndian.Uint64(row.Key[1:])))
	}
	return ids, nil
}
