package sim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/test/harness"
)

var errWrong = errors.New("a wrong result")

// A ledger is what the users of a group of nodes were told.
type ledger struct {
	ticks, values atomic.Int64
	// A real process has a name, tells the time by the machine's clock, and reports each call.
	process string
	tell    func(remark)

	mu       sync.Mutex
	accesses []access
	users    []*user
	commits  map[db.Seq]string
	numbers  map[string]db.Seq
}

func (l *ledger) tick() tick {
	if l.process != "" {
		return tick(time.Now().UnixNano())
	}
	return tick(l.ticks.Add(1))
}

func (l *ledger) unique() string { return fmt.Sprint("v", l.process, l.values.Add(1)) }

// A remark is what a real process says of a user: before a call, with the value that it may
// write, or after one, with the outcome.
type remark struct {
	User             string
	Ended, Happened  bool
	Called, Returned tick
	Key, Old, Value  string
	Blind, Other     bool
	Wrote, Unknown   bool
	Safe             int64
}

// file keeps a call on a register, unless it is known to have had no effect.
func (l *ledger) file(a access, err error) (access, bool) {
	a.returned = l.tick()
	if unknown, ok := errors.AsType[*db.OutcomeUnknownError](err); ok {
		a.unknown = unknown.Seq
	} else if err != nil {
		return a, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accesses = append(l.accesses, a)
	return a, true
}

func (l *ledger) newUser(d *db.DB, dice dice, name string) *user {
	u := &user{ledger: l, db: d, dice: dice, name: name, seen: map[string]string{}}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users = append(l.users, u)
	return u
}

func (l *ledger) fed(c db.Commit) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.commits == nil {
		l.commits, l.numbers = map[db.Seq]string{}, map[string]db.Seq{}
	}
	changes := fmt.Sprint(c.Changes)
	if other, known := l.commits[c.Seq]; known && other != changes {
		return errors.New("another feed gave other changes under that number")
	}
	if other, known := l.numbers[changes]; known && other != c.Seq && string(c.Changes[0].Key) != "calm" {
		return fmt.Errorf("it was also applied as write %d", other)
	}
	l.commits[c.Seq], l.numbers[changes] = changes, c.Seq
	return nil
}

// A user makes one call after another on one node. Beside the registers, which all share,
// it has a stream of its own: each of its batches adds one to a count.
type user struct {
	*ledger
	db   *db.DB
	dice dice
	name string
	seen map[string]string

	safe, doubtful int64 // the batches that are durable, and those whose fate it cannot learn
	unwaited       []db.Seq
}

func (u *user) act(ctx context.Context) (what string, err error) {
	switch n := u.dice.IntN(10); {
	case n < 3:
		return "extend the stream", u.extend(ctx)
	case n == 3:
		return "check the stream", u.check(ctx)
	}
	a := access{key: pick(u.dice, registers...), called: u.tick()}
	value := u.unique()
	if u.tell != nil {
		u.tell(remark{User: u.name, Called: a.called, Key: a.key, Value: value, Safe: u.safe})
	}
	what, err = u.access(ctx, &a, value)
	if filed, happened := u.file(a, err); u.tell != nil {
		u.tell(remark{u.name, true, happened, a.called, filed.returned, a.key, a.old, a.value, a.blind, a.other, a.wrote, filed.unknown != 0, u.safe})
	}
	u.seen[a.key] = a.value
	return fmt.Sprintf("%s %s, from %q to %q", what, a.key, a.old, a.value), err
}

func (u *user) access(ctx context.Context, a *access, value string) (string, error) {
	key := []byte(a.key)
	read := func(r db.Readable) error {
		found, err := r.Get(ctx, key)
		if a.old, a.value = string(found), string(found); errors.Is(err, db.ErrNotFound) {
			return nil
		}
		return err
	}
	switch u.dice.IntN(12) {
	case 0, 1:
		a.blind, a.wrote, a.value = true, true, value
		return "put", u.db.Put(ctx, key, []byte(value))
	case 2:
		a.blind, a.wrote, a.value = true, true, value
		return "ingest", harness.Failure(u.db.Ingest(ctx, harness.Rows{a.key: value}.Sorted()))
	case 3, 4:
		return "update", u.db.Update(ctx, func(tx *db.Txn) error {
			err := read(tx)
			a.wrote, a.value = true, value
			return errors.Join(err, tx.Put(key, []byte(value)))
		})
	case 5:
		var b db.Batch
		a.old, a.wrote, a.value = u.seen[a.key], true, value
		b.IfEqual(key, []byte(a.old))
		b.Put(key, []byte(value))
		_, err := u.db.Write(ctx, &b, nil)
		if errors.Is(err, db.ErrConflict) && a.old != "" {
			a.other, a.wrote, err = true, false, nil
		} else if errors.Is(err, db.ErrConflict) {
			a.blind, a.wrote, err = true, false, nil
		}
		return "swap", err
	case 6:
		snap, err := u.db.Snapshot(nil)
		if err != nil {
			return "snapshot", err
		}
		defer snap.Close()
		return "snapshot", read(snap)
	}
	return "get", read(u.db)
}

func (u *user) extend(ctx context.Context) error {
	var b db.Batch
	b.Merge([]byte("count/"+u.name), db.EncodeInt64(1))
	b.Put([]byte("last/"+u.name), []byte(u.unique()))
	noWait := !u.dice.oneIn(3)
	seq, err := u.db.Write(ctx, &b, &db.WriteOptions{NoWait: noWait})
	unknown, inDoubt := errors.AsType[*db.OutcomeUnknownError](err)
	switch {
	case inDoubt:
		u.unwaited = append(u.unwaited, unknown.Seq)
	case err == nil && noWait:
		u.unwaited = append(u.unwaited, seq)
	case err == nil:
		u.safe++
	}
	return err
}

// check learns the fate of each batch, and then demands the count that follows from that.
func (u *user) check(ctx context.Context) error {
	for ; len(u.unwaited) > 0; u.unwaited = u.unwaited[1:] {
		switch err := u.db.WaitDurable(ctx, u.unwaited[0]); {
		case err == nil:
			u.safe++
		case errors.Is(err, db.ErrExpired):
			u.doubtful++
		case !errors.Is(err, db.ErrLost):
			return err
		}
	}
	return u.audit(ctx, u.db)
}

// audit demands that no durable batch of the stream is missing, and that none has counted twice.
func (u *user) audit(ctx context.Context, r db.Readable) error {
	value, err := r.Get(ctx, []byte("count/"+u.name))
	if err != nil && !errors.Is(err, db.ErrNotFound) {
		return err
	}
	count, _ := db.DecodeInt64(value) // an absent row counts as zero
	if most := u.safe + u.doubtful + int64(len(u.unwaited)); count < u.safe || count > most {
		return fmt.Errorf("%w: %s has counted %d batches; want from %d to %d", errWrong, u.name, count, u.safe, most)
	}
	return nil
}

// conclude reads every register once more, and audits every stream.
func (l *ledger) conclude(w *harness.World, d *db.DB) {
	for _, key := range registers {
		a := access{key: key, called: l.tick()}
		value, err := d.Get(w.Ctx, []byte(key))
		if !errors.Is(err, db.ErrNotFound) {
			w.OK(err)
		}
		a.old = string(value)
		l.file(a, nil)
	}
	for _, u := range l.users {
		w.OK(u.audit(w.Ctx, d))
	}
	w.OK(d.Close(w.Ctx))
}
