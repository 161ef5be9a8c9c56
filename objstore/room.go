package objstore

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
