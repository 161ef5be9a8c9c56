// Package batch encodes writes. A program builds a batch in the same bytes that
// the WAL stores, so a commit copies it and never translates it.
package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Verb says what an operation does. The numbers are stored.
type Verb uint8

// The verbs. The first three equal the kinds of entry that they make.
const (
	Put         = Verb(kv.Value)
	Delete      = Verb(kv.Tombstone)
	Merge       = Verb(kv.Operand)
	DeleteRange = Verb(3)
)

// A lifetime says how to read an Expiry. The numbers are stored.
type lifetime uint8

const (
	byDefault lifetime = iota
	forever
	afterTTL
	atMoment
)

// An Expiry says when a written row expires. The zero Expiry means the
// database's default.
type Expiry struct {
	lifetime lifetime
	millis   int64
}

// Never returns the Expiry of a row that stays, whatever the default.
func Never() Expiry { return Expiry{lifetime: forever} }

// TTL returns the Expiry of a row that goes ttl after its commit.
func TTL(ttl time.Duration) Expiry {
	if ttl <= 0 {
		return Expiry{afterTTL, 0}
	}
	return Expiry{afterTTL, max(ttl.Milliseconds(), 1)}
}

// At returns the Expiry of a row that goes at t, or never if t is zero.
func At(t time.Time) Expiry {
	if t.IsZero() {
		return Never()
	}
	return Expiry{atMoment, int64(kv.TimeOf(t))}
}

// A Stamp is what a batch gains when it commits.
type Stamp struct {
	Seq        kv.Seq
	Time       kv.Time
	DefaultTTL int64 // in milliseconds; zero for none
}

// Expires returns the moment that e stands for in a batch with this stamp.
func (s Stamp) Expires(e Expiry) kv.Time {
	switch {
	case e.lifetime == atMoment:
		return kv.Time(e.millis)
	case e.lifetime == afterTTL:
		return s.Time + kv.Time(e.millis)
	case e.lifetime == byDefault && s.DefaultTTL > 0:
		return s.Time + kv.Time(s.DefaultTTL)
	}
	return 0
}

// An Op is one operation. For DeleteRange, Key and Value are the range's ends.
type Op struct {
	Verb       Verb
	Exempt     bool // the write conflicts with no transaction
	Separated  bool // only in the WAL: the put's Value says where its value is stored
	Expiry     Expiry
	Key, Value []byte
}

// Range returns the keys that a DeleteRange covers.
func (o *Op) Range() kv.Range { return kv.Range{Start: o.Key, End: o.Value} }

// Validate checks an operation against the limits.
func (o *Op) Validate() error {
	if o.Verb == DeleteRange {
		// A bound may be the successor of the longest key.
		if max(len(o.Key), len(o.Value)) > kv.MaxKey+1 {
			return fmt.Errorf("%w: a bound of the range is past the limit of %d bytes for a key", kv.ErrInvalid, kv.MaxKey)
		} else if len(o.Value) > 0 && bytes.Compare(o.Key, o.Value) > 0 {
			return fmt.Errorf("%w: the range to delete ends before it starts", kv.ErrInvalid)
		}
		return nil
	}
	switch {
	case len(o.Value) > kv.MaxValue:
		return fmt.Errorf("%w: a value of %d bytes is past the limit of %d", kv.ErrInvalid, len(o.Value), kv.MaxValue)
	case o.Expiry.lifetime == afterTTL && o.Expiry.millis == 0:
		return fmt.Errorf("%w: a TTL must be positive", kv.ErrInvalid)
	}
	return kv.CheckKey(o.Key)
}

// The first byte of an operation holds its verb, its lifetime and these flags.
const (
	exemptFlag    = 1 << 4
	separatedFlag = 1 << 5
)

// Ops is a sequence of encoded operations.
type Ops []byte

// Append returns ops with o added.
func (ops Ops) Append(o *Op) Ops {
	head := byte(o.Verb) | byte(o.Expiry.lifetime)<<2
	if o.Exempt {
		head |= exemptFlag
	}
	if o.Separated {
		head |= separatedFlag
	}
	ops = append(ops, head)
	if o.Expiry.lifetime >= afterTTL {
		ops = binary.AppendUvarint(ops, uint64(o.Expiry.millis))
	}
	ops = append(binary.AppendUvarint(ops, uint64(len(o.Key))), o.Key...)
	return append(binary.AppendUvarint(ops, uint64(len(o.Value))), o.Value...)
}

// Check is like Validate for an operation that a program supplied. It also refuses the
// range deletes that an empty string makes by accident, which a stored batch may hold.
func (o *Op) Check() error {
	switch open := o.Verb == DeleteRange && len(o.Value) == 0; {
	case open && len(o.Key) == 0:
		return fmt.Errorf("%w: the range to delete has no bounds, as if its prefix were empty; to delete every row, pass db.Everything()", kv.ErrInvalid)
	case open && o.Value != nil:
		return fmt.Errorf("%w: the range to delete has an empty End; to delete every row from Start on, leave End nil", kv.ErrInvalid)
	}
	return o.Validate()
}

// Deletes reports whether o only removes rows.
func (o *Op) Deletes() bool { return o.Verb == Delete || o.Verb == DeleteRange }

// OnlyDeletes reports whether every operation only removes rows.
func (ops Ops) OnlyDeletes() bool {
	var o Op
	for ops.Next(&o) {
		if !o.Deletes() {
			return false
		}
	}
	return true
}

// Admit adds an operation that a program supplied, if it is valid and fits.
func (ops *Ops) Admit(o *Op) error {
	if err := o.Check(); err != nil {
		return err
	}
	if len(*ops)+len(o.Key)+len(o.Value) > kv.MaxBatch {
		return fmt.Errorf("%w: a batch may hold at most %d MiB", kv.ErrInvalid, kv.MaxBatch>>20)
	}
	*ops = ops.Append(o)
	return nil
}

var spare = sync.Pool{New: func() any { return new(Ops) }}

// Borrow returns an empty sequence that probably has room in it.
func Borrow() *Ops { return spare.Get().(*Ops) }

// Return takes back what Borrow lent.
func Return(ops *Ops) {
	*ops = (*ops)[:0]
	if cap(*ops) <= 4<<20 {
		spare.Put(ops)
	}
}

// Next decodes the first operation into o and removes it. It returns false,
// leaving ops alone, at the end or at bytes that are not an operation.
func (ops *Ops) Next(o *Op) bool {
	if len(*ops) == 0 {
		return false
	}
	head, rest := (*ops)[0], []byte((*ops)[1:])
	o.Verb, o.Exempt, o.Separated = Verb(head&3), head&exemptFlag != 0, head&separatedFlag != 0
	o.Expiry = Expiry{lifetime: lifetime(head >> 2 & 3)}
	if o.Expiry.lifetime >= afterTTL {
		millis, n := binary.Uvarint(rest)
		if n <= 0 {
			return false
		}
		o.Expiry.millis, rest = int64(millis), rest[n:]
	}
	var ok bool
	if o.Key, rest, ok = cut(rest); !ok {
		return false
	}
	if o.Value, rest, ok = cut(rest); !ok {
		return false
	}
	*ops = rest
	return true
}

// Within returns a copy of the operations that concern keys, with range deletes cut to fit.
func (ops Ops) Within(keys kv.Range) (within Ops) {
	if len(keys.Start) == 0 && len(keys.End) == 0 {
		return bytes.Clone(ops)
	}
	var o Op
	for ops.Next(&o) {
		if o.Verb == DeleteRange {
			if part := o.Range().Intersect(keys); !part.Empty() {
				within = within.Append(&Op{Verb: DeleteRange, Key: part.Start, Value: part.End})
			}
		} else if keys.Contains(o.Key) {
			within = within.Append(&o)
		}
	}
	return within
}

// Exempt marks every operation for which match returns true.
func (ops Ops) Exempt(match func(*Op) bool) {
	var o Op
	for rest := ops; len(rest) > 0; {
		head := &rest[0]
		if !rest.Next(&o) {
			return
		}
		if match(&o) {
			*head |= exemptFlag
		}
	}
}

func cut(b []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return b[n:end:end], b[end:], true
}

// An Origin names one write that a node sent to the writer. If the answer goes astray, the
// node looks for it in the WAL. It is zero for the writer's own.
type Origin [16]byte

// originMark stands before an Origin, where a batch's first operation would otherwise begin.
const originMark = 1 << 6

// A Committed is a batch as the WAL stores it. Its sequence number is implied
// by its place.
type Committed struct {
	Stamp
	Ops    Ops
	Origin Origin
	// Separated is set by Decode if any operation is.
	Separated bool
}

// MaxOverhead is the most that AppendTo adds to the operations.
const MaxOverhead = 3*binary.MaxVarintLen64 + 1 + len(Origin{})

// AppendTo appends the stored form of c to dst.
func (c *Committed) AppendTo(dst []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(c.Time))
	dst = binary.AppendUvarint(dst, uint64(c.DefaultTTL))
	if c.Origin == (Origin{}) {
		return append(binary.AppendUvarint(dst, uint64(len(c.Ops))), c.Ops...)
	}
	dst = binary.AppendUvarint(dst, uint64(1+len(c.Origin)+len(c.Ops)))
	dst = append(append(dst, originMark), c.Origin[:]...)
	return append(dst, c.Ops...)
}

var errMalformed = errors.New("malformed batch")

// Decode reads the first batch of data, but for its sequence number, checks
// every operation, and returns what follows.
func (c *Committed) Decode(data []byte) (rest []byte, err error) {
	at, n := binary.Uvarint(data)
	if n <= 0 {
		return nil, errMalformed
	}
	ttl, m := binary.Uvarint(data[n:])
	if m <= 0 {
		return nil, errMalformed
	}
	ops, rest, ok := cut(data[n+m:])
	c.Time, c.DefaultTTL, c.Origin = kv.Time(at), int64(ttl), Origin{}
	if len(ops) > len(c.Origin) && ops[0] == originMark {
		c.Origin, ops = Origin(ops[1:]), ops[1+len(c.Origin):]
	}
	if !ok {
		return nil, errMalformed
	}
	c.Ops = ops
	if c.Separated, err = c.Ops.Verify(); err != nil {
		return nil, err
	}
	return rest, nil
}

// Verify checks operations that came from outside the process, and reports whether any
// is separated.
func (ops Ops) Verify() (separated bool, err error) {
	for o := (Op{}); len(ops) > 0; separated = separated || o.Separated {
		if ops[0] >= originMark || !ops.Next(&o) || o.Validate() != nil || o.Separated && o.Verb != Put {
			return false, errMalformed
		}
	}
	return separated, nil
}
