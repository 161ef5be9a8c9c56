package pattern

import (
	"context"
	"sort"
	"time"
)

// A deadline brackets the expiry of a write, as a time since epoch.
type deadline struct{ earliest, latest time.Duration }

var epoch = time.Now()

// commitExpiring commits writes whose TTL is Lifetime.
func (c *client) commitExpiring(ctx context.Context) (deadline, error) {
	before := time.Since(epoch)
	err := c.Commit(ctx)
	return deadline{before + Lifetime - slack, time.Since(epoch) + Lifetime + slack}, err
}

// sessions are numbered in order of login, and each is used until as many newer ones
// exist as the client has residents. It is then left to expire.
type sessions struct {
	*client
	recent []session // by number, modulo the length
	next   int
}

type session struct {
	version int
	expires deadline
}

const sessionSize = 200

func newSessions(c *client) actor { return &sessions{client: c, recent: make([]session, c.rows)} }

func (s *sessions) load(ctx context.Context) error { return s.login(ctx) }

// step logs in one time in ten. Otherwise it reads a session, and one time in ten renews it.
func (s *sessions) step(ctx context.Context) error {
	choice := s.IntN(10)
	if choice == 0 {
		return s.login(ctx)
	}
	n := s.next - 1 - s.IntN(min(s.next, len(s.recent)))
	if live, err := s.read(ctx, n); err != nil || !live || choice > 1 {
		return err
	}
	return s.write(ctx, n, s.recent[n%len(s.recent)].version+1)
}

func (s *sessions) login(ctx context.Context) error {
	if err := s.expect(ctx, residents, s.IntN(s.rows), 0, residentSize); err != nil {
		return err
	}
	s.next++
	return s.write(ctx, s.next-1, 0)
}

func (s *sessions) write(ctx context.Context, n, version int) error {
	s.Put(s.key(logins, n), s.value(n, version, sessionSize), Lifetime)
	expires, err := s.commitExpiring(ctx)
	s.recent[n%len(s.recent)] = session{version, expires}
	return err
}

func (s *sessions) read(ctx context.Context, n int) (live bool, err error) {
	want, before := s.recent[n%len(s.recent)], time.Since(epoch)
	live, err = s.get(ctx, logins, n, want.version, sessionSize)
	switch {
	case err != nil:
	case live && before > want.expires.latest:
		err = s.wrong(logins, n, "has outlived its TTL")
	case !live && time.Since(epoch) < want.expires.earliest:
		err = s.wrong(logins, n, "is missing")
	}
	return live, err
}

func (s *sessions) audit(ctx context.Context) error {
	for n := max(0, s.next-len(s.recent)); n < s.next; n++ {
		if _, err := s.read(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

// A limiter admits a request unless its caller has had the limit within the last lifetime.
type limiter struct {
	*client
	admitted [][]deadline // by caller, oldest first
}

const limit = 1000

func newLimiter(c *client) actor { return &limiter{c, make([][]deadline, max(1, c.rows/10))} }

func (l *limiter) load(context.Context) error { return nil }

func (l *limiter) step(ctx context.Context) error {
	// A cube makes a few callers much busier than the rest.
	x := l.Float64()
	caller := int(x * x * x * float64(len(l.admitted)))
	if count, err := l.read(ctx, caller); err != nil || count >= limit {
		return err
	}
	l.Add(l.key(counters, caller), Lifetime)
	expires, err := l.commitExpiring(ctx)
	l.admitted[caller] = append(l.admitted[caller], expires)
	return err
}

func (l *limiter) read(ctx context.Context, caller int) (int, error) {
	l.checks++
	maybe, before := l.admitted[caller], time.Since(epoch)
	for len(maybe) > 0 && maybe[0].latest < before {
		maybe = maybe[1:]
	}
	l.admitted[caller] = maybe
	count, err := l.Count(ctx, l.key(counters, caller))
	after := time.Since(epoch)
	surely := len(maybe) - sort.Search(len(maybe), func(i int) bool { return maybe[i].earliest > after })
	if err == nil && (count < surely || count > len(maybe)) {
		err = l.wrong(counters, caller, "counts %d, and not from %d to %d", count, surely, len(maybe))
	}
	return count, err
}

func (l *limiter) audit(ctx context.Context) error {
	for caller := range l.admitted {
		if _, err := l.read(ctx, caller); err != nil {
			return err
		}
	}
	return nil
}
