package objstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Store holds named objects below one prefix. Names are relative to that
// prefix and use "/" between their parts.
//
// Each call is one attempt: [Client] adds the retries. Reads see every write
// that has returned. No method touches its byte slices after it returns.
type Store interface {
	// Get returns a whole object. If its version is unless, Get returns
	// ErrNotModified and an Object in which only Now is set.
	Get(ctx context.Context, name string, unless Version) (Object, error)
	// ReadAt fills dst from offset off, or fails with ErrShort.
	ReadAt(ctx context.Context, name string, dst []byte, off int64) error
	// Put stores an object atomically and durably, if the condition holds.
	Put(ctx context.Context, name string, data []byte, cond Condition) (Version, error)
	// Delete removes up to MaxDelete objects. A missing one is no error.
	Delete(ctx context.Context, names []string) error
	// List returns one page of the objects whose names start with prefix, which
	// may be empty or end anywhere in a name. The pages together hold, in no
	// particular order, every object that exists from the first call to the last.
	List(ctx context.Context, prefix string, token PageToken) (Page, error)
	Traits() Traits
	Close() error
}

// MaxDelete is the most names that one call of [Store.Delete] may carry.
const MaxDelete = 1000

// A Version identifies one content of an object, as an ETag does.
type Version string

// A Condition guards a Put. The zero Condition always holds.
type Condition struct {
	Absent bool    // no object has the name
	Match  Version // the object exists and has this version
}

// An Object is the reply to a Get.
type Object struct {
	Data     []byte
	Version  Version
	Modified time.Time // by the store's clock, perhaps in whole seconds
	Now      time.Time // the store's clock when it replied
}

// Attrs describes an object in a listing.
type Attrs struct {
	Name     string
	Size     int64
	Modified time.Time
}

// A PageToken continues a listing. The empty token starts one.
type PageToken string

// A Page is part of a listing. Next is empty on the last one.
type Page struct {
	Objects []Attrs
	Next    PageToken
}

// Traits are the fixed facts about a store from which the engine sets its pace.
type Traits struct {
	// URL opens the same store from any process. It holds no credentials.
	URL string
	// Local stores answer in microseconds and charge nothing for a request.
	Local bool
	// RewriteGap is the least time that the store allows between writes to one name.
	RewriteGap time.Duration
	// DeletesSingly means that each name of a Delete takes a request of its own.
	DeletesSingly bool
	// ListsWholeFolders means that a listing takes as many pages as the folder has,
	// however few of its names start with the prefix.
	ListsWholeFolders bool
	// Capacity is the size of the disk that holds the store, or zero if it has none.
	Capacity int64
	// Appends means that the methods of an [Appender] work, if the store has them.
	Appends bool
}

// An Opener turns a URL into a store, which the caller closes. [Open] is one.
type Opener func(ctx context.Context, url string) (Store, error)

// What a store's errors match, with [errors.Is].
var (
	// ErrNotExist means that the store was reached and has no such object. It
	// never stands for a missing bucket or a refusal.
	ErrNotExist = errors.New("no such object")
	// ErrNotModified is the reply to a conditional Get of an unchanged object.
	ErrNotModified = errors.New("not modified")
	// ErrCondition means that a Put's condition did not hold. After a retry, the
	// write that broke it may be the caller's own.
	ErrCondition = errors.New("condition failed")
	// ErrShort means that an object ends before the range asked for.
	ErrShort = errors.New("object is too short")
	// ErrDenied means that the credentials are wrong or do not allow the request.
	ErrDenied = errors.New("access denied")
	// ErrUnavailable marks a failure that a retry may mend. A write that fails
	// this way may have been applied, or may yet be.
	ErrUnavailable = kv.ErrUnavailable
	// ErrFull means that the store has no room for a write. It matches
	// ErrUnavailable too, but a [Client] returns it at once.
	ErrFull = fmt.Errorf("%w: the store is full", ErrUnavailable)
	// ErrInvalid marks a bad URL or name, a missing bucket, or a request that the
	// store does not support.
	ErrInvalid = kv.ErrInvalid
)
