package remote

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

const (
	// LoginGap is the least time between logins, once the first has been replaced.
	LoginGap = 2 * time.Second
	// loginTimeout ends a login that hangs.
	loginTimeout = time.Minute
	// Credentials are renewed renewAhead before they expire, or at half their life
	// if that is later, and are not used in their last spare seconds.
	renewAhead, spare = time.Minute, 5 * time.Second
)

// A Source fetches credentials, and says when they expire. The zero time is never.
type Source[T any] func(ctx context.Context) (T, time.Time, error)

// A Login keeps credentials fresh for any number of requests. One fetch runs at a
// time, apart from the request that began it, so a slow one outlasts that
// request's deadline and serves its retry. A nil Login may be refused and closed.
type Login[T any] struct {
	source   Source[T]
	ctx      context.Context
	cancel   context.CancelFunc
	fetching sync.WaitGroup

	mu        sync.Mutex
	value     T
	have      bool
	expires   time.Time
	renewAt   time.Time
	err       error         // of the last fetch
	done      chan struct{} // nil unless a fetch is running
	refused   bool          // the store has refused value since the last fetch ended
	notBefore time.Time
}

// NewLogin returns a Login that first calls source when credentials are wanted.
func NewLogin[T any](source Source[T]) *Login[T] {
	l := &Login[T]{source: source}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Get returns credentials. It waits for a fetch only if it has none that are
// valid, or if ctx is that of a retry after a refusal.
func (l *Login[T]) Get(ctx context.Context) (T, error) {
	l.mu.Lock()
	valid := l.valid()
	if !valid || passed(l.renewAt) {
		l.start()
	}
	if done := l.done; done != nil && (!valid || l.refused && isAnswer(transfer.Failure(ctx))) {
		l.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return *new(T), ctx.Err()
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	switch {
	case l.valid(), l.have && l.err == nil: // the store, not our clock, judges the newest
		return l.value, nil
	case l.have:
		return *new(T), Answer(fmt.Errorf("%w: cannot renew the credentials: %s", objstore.ErrUnavailable, l.err.Error()))
	}
	return *new(T), Answer(fmt.Errorf("%w: %w", objstore.ErrDenied, l.err))
}

// Refused says that the store has turned a request down, perhaps for its credentials.
func (l *Login[T]) Refused() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.start()
	l.refused = l.done != nil
}

// Close ends any fetch, and waits for it.
func (l *Login[T]) Close() {
	if l == nil {
		return
	}
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.fetching.Wait()
}

func (l *Login[T]) valid() bool { return l.have && !passed(l.expires) }

// passed goes by the wall clock, which runs on while the machine sleeps.
func passed(t time.Time) bool { return !t.IsZero() && time.Now().After(t.Round(0)) }

func (l *Login[T]) start() {
	if l.done != nil || time.Now().Before(l.notBefore) {
		return
	}
	if err := l.ctx.Err(); err != nil {
		l.err = err
		return
	}
	l.done = make(chan struct{})
	l.fetching.Go(l.fetch)
}

func (l *Login[T]) fetch() {
	ctx, cancel := context.WithTimeout(l.ctx, loginTimeout)
	defer cancel()
	value, expires, err := l.source(ctx)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.have || err != nil {
		l.notBefore = time.Now().Add(LoginGap)
	}
	if err == nil {
		l.value, l.have, l.expires, l.renewAt = value, true, time.Time{}, time.Time{}
		if !expires.IsZero() {
			life := time.Until(expires)
			l.expires, l.renewAt = expires.Add(-min(spare, life/4)), expires.Add(-min(renewAhead, life/2))
		}
	}
	close(l.done)
	l.err, l.done, l.refused = err, nil, false
}

// Rediscover returns a source that starts as first, and finds itself anew for each
// later fetch. That reads the provider's files again, and passes by its caches.
// It stops doing so while the variables that start with prefix differ from what
// they are now, since the program may have set them for another account.
func Rediscover[T any](first Source[T], prefix string, discover func(context.Context) (Source[T], error)) Source[T] {
	source, used, environment := first, false, Environment(prefix)
	return func(ctx context.Context) (T, time.Time, error) {
		if used && Environment(prefix) == environment {
			// A file that cannot be read may be half written, so the old source stays.
			if found, err := discover(ctx); err == nil {
				source = found
			}
		}
		used = true
		return source(ctx)
	}
}
