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
	Body   []byte // the start of it, for a 404
	err    error  // set if there was no reply
}

type exchangeKey struct{}

// watch returns a context whose requests leave their outcome in last.
func watch(ctx context.Context) (_ context.Context, last *atomic.Pointer[Reply]) {
	last = new(atomic.Pointer[Reply])
	return context.WithValue(ctx, exchangeKey{}, last), last
}

// A Transport carries a provider's requests, and shows the store their replies.
type Transport struct{ base *http.Transport }

// NewTransport returns a Transport with a pool of its own.
func NewTransport() *Transport {
	return &Transport{remote.Tune(&http.Transport{Proxy: http.ProxyFromEnvironment})}
}

var errNotModified = errors.New("not modified")

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	last, ok := r.Context().Value(exchangeKey{}).(*atomic.Pointer[Reply])
	if !ok {
		return t.base.RoundTrip(r)
	}
	if r.Body != nil && r.Body != http.NoBody {
		body := &lentBody{body: r.Body}
		defer body.Close()
		r = r.WithContext(r.Context())
		r.Body, r.GetBody = body, nil
	}
	resp, err := t.base.RoundTrip(r)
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
	case http.StatusNotFound:
		reply.Body, _ = io.ReadAll(io.LimitReader(resp.Body, 16<<10))
		resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(reply.Body))
	}
	return resp, nil
}

// A lentBody is never read after Close. net/http may go on reading a body after
// an early reply, by which time the Azure SDK has unmapped its memory.
type lentBody struct {
	body   io.ReadCloser
	once   sync.Once
	mu     sync.Mutex
	closed bool
}

func (b *lentBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, io.EOF // if early, the length or the checksum gives it away
	}
	return b.body.Read(p)
}

func (b *lentBody) Close() error {
	b.once.Do(func() { b.body.Close() }) // first, to end a Read that waits on a pipe
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return nil
}
