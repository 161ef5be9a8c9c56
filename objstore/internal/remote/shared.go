package remote

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
)

// Settings is a digest of all that goes into a provider's client.
type Settings [sha256.Size]byte

// Environment returns the digest of the variables that start with prefix.
func Environment(prefix string) Settings {
	variables := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, prefix) })
	slices.Sort(variables)
	return Settings{}.With(variables...)
}

// With adds values to the digest.
func (s Settings) With(values ...string) Settings {
	return sha256.Sum256(fmt.Appendf(s[:], "%q", values))
}

// WithFiles adds the size and time of each file that exists.
func (s Settings) WithFiles(paths ...string) Settings {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			s = s.With(path, fmt.Sprint(info.Size(), info.ModTime().UnixNano()))
		}
	}
	return s
}

// Shared gives all open stores with equal settings one client, and so one login
// and one pool of connections. The zero value is ready to use.
type Shared[C interface{ Close() }] struct {
	mu      sync.Mutex
	clients map[Settings]*sharedClient[C]
}

type sharedClient[C any] struct {
	get   func() (C, error)
	users int
}

// Acquire returns the client for settings, made by connect if there is none. The
// last call of a release closes it. Each release counts only once.
func (s *Shared[C]) Acquire(settings Settings, connect func() (C, error)) (client C, release func(), err error) {
	s.mu.Lock()
	if s.clients == nil {
		s.clients = map[Settings]*sharedClient[C]{}
	}
	shared := s.clients[settings]
	if shared == nil {
		shared = &sharedClient[C]{get: sync.OnceValues(connect)}
		s.clients[settings] = shared
	}
	shared.users++
	s.mu.Unlock()

	if client, err = shared.get(); err != nil {
		s.leave(settings)
		return client, nil, err
	}
	return client, sync.OnceFunc(func() {
		if s.leave(settings) {
			client.Close()
		}
	}), nil
}

// leave reports whether the caller was the last user.
func (s *Shared[C]) leave(settings Settings) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared := s.clients[settings]
	shared.users--
	if shared.users > 0 {
		return false
	}
	delete(s.clients, settings)
	return true
}
