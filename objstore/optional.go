package objstore

import (
	"context"
	"fmt"
)

// An Occupier is a store that notices at once when a process dies. A wrapper
// around a store passes it on by calling [Occupy] and [Vacant].
type Occupier interface {
	Occupy(name string) (release func(), err error)
	Vacant(name string) bool
}

// Occupy marks name as held by this process until release is called, the object
// of that name is deleted, or the process dies. The object need not exist yet.
// It does nothing on a store that is no [Occupier].
func Occupy(s Store, name string) (release func(), err error) {
	if o, ok := s.(Occupier); ok {
		return o.Occupy(name)
	}
	return func() {}, nil
}

// Vacant reports whether s is certain that no live process holds name. It is not
// certain about an object that nobody ever occupied, whose writer may have had
// no way to.
func Vacant(s Store, name string) bool {
	o, ok := s.(Occupier)
	return ok && o.Vacant(name)
}

// A Bounded store can run out of room. A wrapper around a store passes it on by
// calling [Room].
type Bounded interface {
	Room() (free int64, known bool)
}

// Room returns how many more bytes s can take, if it is [Bounded] and can tell.
// It makes no request.
func Room(s Store) (free int64, known bool) {
	if b, ok := s.(Bounded); ok {
		return b.Room()
	}
	return 0, false
}

// An Appender is a store whose objects can grow, for much less than a Put costs. It applies
// no write after the call has returned. A wrapper around a store passes it on by calling
// [Append] and [Tail], and by setting [Traits.Appends] from [CanAppend].
type Appender interface {
	// Append adds data to the end of an object, and makes the whole object durable. Unless
	// off is [Anywhere], it fails with ErrCondition if the object does not then end with data
	// at that offset. A call that fails may have added any part of data, even in the wrong
	// place. Repeating the call completes it.
	Append(ctx context.Context, name string, data []byte, off int64) error
	// Tail returns the bytes of an object from off on, having made them durable.
	Tail(ctx context.Context, name string, off int64) ([]byte, error)
}

// Anywhere is the offset of an Append that has no condition.
const Anywhere = -1

// CanAppend reports whether s is an [Appender] whose methods work.
func CanAppend(s Store) bool {
	_, ok := s.(Appender)
	return ok && s.Traits().Appends
}

// Append calls that method of an [Appender], and fails on any other store.
func Append(ctx context.Context, s Store, name string, data []byte, off int64) error {
	if a, ok := s.(Appender); ok {
		return a.Append(ctx, name, data, off)
	}
	return fmt.Errorf("%w request: the store cannot append", ErrInvalid)
}

// Tail calls that method of an [Appender]. From any other store it gets the whole object.
func Tail(ctx context.Context, s Store, name string, off int64) ([]byte, error) {
	if a, ok := s.(Appender); ok {
		return a.Tail(ctx, name, off)
	}
	o, err := s.Get(ctx, name, "")
	if err != nil {
		return nil, err
	} else if off < 0 || off > int64(len(o.Data)) {
		return nil, ErrShort
	}
	return o.Data[off:], nil
}
