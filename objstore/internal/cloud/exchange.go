package cloud

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// A Reply is what came of the last request of a call. gocloud.dev hides it, and
// reports a refusal, a missing bucket and a failed name look-up as "not found".
type Reply struct {
	Status int
	Header http.Header
	Body   []byte // the start of it, for a 400, a 403 or a 404
	err    error  // set if there was no reply
}

type exchangeKey struct{}

// watch returns a context for one call, and a function that gives the outcome of its last request.
func watch(ctx context.Context) (_ context.Context, end func() *Reply) {
	last := new(atomic.Pointer[Reply])
	return context.WithValue(ctx, exchangeKey{}, last), last.Load
}

// A Transport carries a provider's requests, and shows the store their replies.
type Transport struct{ base *remote.Transport }

// NewTransport returns a Transport that sends through pool, or any proxy that the
// environment names.
func NewTransport(pool *http.Transport) *Transport {
	pool.Proxy = http.ProxyFromEnvironment
	return &Transport{remote.NewTransport(pool)}
}

// Close closes the idle connections.
func (t *Transport) Close() { t.base.Close() }

// Client returns a client that follows no redirect, which would take the
// credentials along and could turn a write into a GET that succeeds.
func (t *Transport) Client() *http.Client {
	return &http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

var errNotModified = errors.New("not modified")

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	last, ok := r.Context().Value(exchangeKey{}).(*atomic.Pointer[Reply])
	if !ok {
		return t.base.Do(r)
	}
	if r.Body != nil && r.Body != http.NoBody {
		body := &guardedBody{body: r.Body}
		defer body.Close()
		r = r.WithContext(r.Context())
		r.Body, r.GetBody = body, nil
	}
	resp, err := t.base.Do(r)
	if err != nil {
		last.Store(&Reply{err: err})
		return nil, err
	}
	reply := &Reply{Status: resp.StatusCode, Header: resp.Header}
	defer last.Store(reply)
	switch resp.StatusCode {
	case http.StatusNotModified: // which the Azure driver would take for an object
		resp.Body.Close()
		return nil, errNotModified
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound:
		reply.Body, _ = io.ReadAll(io.LimitReader(resp.Body, 16<<10))
		resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(reply.Body))
	}
	return resp, nil
}

// A guardedBody is never read after Close. net/http may go on reading a body after
// an early reply, by which time the Azure SDK has unmapped its memory.
type guardedBody struct {
	body   io.ReadCloser
	once   sync.Once
	mu     sync.Mutex
	closed bool
}

func (b *guardedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, io.EOF // if early, the length or the checksum gives it away
	}
	return b.body.Read(p)
}

func (b *guardedBody) Close() error {
	b.once.Do(func() { b.body.Close() }) // first, to end a Read that waits on a pipe
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return nil
}
