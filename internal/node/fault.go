package node

import (
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/objstore"
)

var (
	// errNotServed says that a request had no effect, and needs another route.
	errNotServed = errors.New("this is not the way to the writer")
	// errBroken says that the link broke before the reply came.
	errBroken = errors.New("the link to the writer broke")
	// errAbandoned says that the caller gave up before the reply came.
	errAbandoned = errors.New("the writer has not answered")

	errNoWriter = fmt.Errorf("%w: no writer has answered for %v", kv.ErrUnavailable, patience)
)

// kinds are the errors that callers test for. Their places are sent, so add only at the end.
var kinds = []error{
	errNotServed, write.ErrTooOld, kv.ErrNotFound, kv.ErrConflict, kv.ErrInvalid, kv.ErrUnavailable,
	kv.ErrCorrupt, kv.ErrExpired, objstore.ErrFull, objstore.ErrDenied,
}

// A Fault is an error on its way between nodes.
type Fault struct {
	Text   string
	Kinds  uint64 // a bit for each that it matches
	Key    []byte // of a kv.KeyError
	Object string // of a kv.CorruptError
}

func faultOf(err error) *Fault {
	if err == nil {
		return nil
	}
	f := &Fault{Text: err.Error()}
	for i, kind := range kinds {
		if errors.Is(err, kind) {
			f.Kinds |= 1 << i
		}
	}
	if row, ok := errors.AsType[*kv.KeyError](err); ok {
		f.Key = row.Key
	}
	if damage, ok := errors.AsType[*kv.CorruptError](err); ok {
		f.Object = damage.Object
	}
	return f
}

func (f *Fault) Error() string { return f.Text }

// Unwrap returns what the original matched.
func (f *Fault) Unwrap() (matched []error) {
	for i, kind := range kinds {
		if f.Kinds&(1<<i) != 0 {
			matched = append(matched, kind)
		}
	}
	cause := &Fault{Text: f.Text, Kinds: f.Kinds}
	if f.Key != nil {
		matched = append(matched, &kv.KeyError{Key: f.Key, Err: cause})
	}
	if f.Object != "" {
		matched = append(matched, kv.Corrupt(f.Object, cause))
	}
	return matched
}
