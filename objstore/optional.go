package objstore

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
