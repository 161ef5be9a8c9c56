package remote

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

const (
	maxIdleConns = 1024
	uploadStep   = 256 << 10
	smallBody    = 28 << 10
	// suspectAfter is how long a store must be silent to put its idle connections
	// in doubt, and how long those that outlived a purge are above it.
	suspectAfter = 250 * time.Millisecond
)

// A Transport carries a store's requests. It reports their progress, and closes
// idle connections that may have died unnoticed. It follows no redirect, and
// sets no deadline on a transfer: the caller's context does that.
type Transport struct {
	send      func(*http.Request) (*http.Response, error)
	closeIdle func()

	replies atomic.Uint64
	purged  atomic.Pointer[time.Time]
}

// NewTransport sets pool up for many requests at once, and sends through it.
func NewTransport(pool *http.Transport) *Transport {
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := dialer.DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return conn{c}, nil
	}
	pool.MaxIdleConns, pool.MaxIdleConnsPerHost, pool.MaxConnsPerHost = maxIdleConns, maxIdleConns, 0
	pool.TLSHandshakeTimeout = time.Minute // a dial outlives the request that began it
	pool.IdleConnTimeout, pool.ResponseHeaderTimeout = time.Minute, 0
	pool.ReadBufferSize, pool.WriteBufferSize = 16<<10, smallBody+4<<10
	pool.DisableCompression = true
	// HTTP/2 would put a hedge on the same slow connection as the request that it repeats.
	pool.Protocols = new(http.Protocols)
	pool.Protocols.SetHTTP1(true)
	if pool.TLSClientConfig == nil {
		pool.TLSClientConfig = new(tls.Config)
	}
	pool.TLSClientConfig.NextProtos = nil
	pool.TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	return &Transport{
		send:      func(r *http.Request) (*http.Response, error) { return sendWhole(pool, r) },
		closeIdle: pool.CloseIdleConnections,
	}
}

// A Client sends HTTP requests, as [http.Client] does.
type Client interface {
	Do(*http.Request) (*http.Response, error)
}

// Through returns a Transport that sends through the program's own client.
func Through(c Client) *Transport {
	t := &Transport{send: c.Do, closeIdle: func() {}}
	if pool, ok := c.(interface{ CloseIdleConnections() }); ok {
		t.closeIdle = pool.CloseIdleConnections
	}
	return t
}

// Do implements [Client].
func (t *Transport) Do(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if failure := transfer.Failure(ctx); failure != nil && !isAnswer(failure) {
		t.purge()
	}
	began, replies := time.Now(), t.replies.Load()
	reply, err := sendWatched(r, t.send)
	if err != nil {
		// A caller with a short deadline never gets as far as a retry.
		if time.Since(began) >= suspectAfter && t.replies.Load() == replies {
			t.purge()
		}
		return nil, err
	}
	t.replies.Add(1)
	if r.Method == http.MethodGet && reply.StatusCode < http.StatusMultipleChoices {
		reply.Body = &download{reply.Body, ctx}
	}
	return reply, nil
}

// purge closes the idle connections. Whatever has silenced one, such as a NAT
// that forgot it, has probably silenced them all.
func (t *Transport) purge() {
	if last := t.purged.Load(); last == nil || time.Since(*last) >= suspectAfter {
		t.closeIdle()
		t.purged.Store(new(time.Now()))
	}
}

// Close closes the idle connections.
func (t *Transport) Close() { t.closeIdle() }

// sendWhole is pool.RoundTrip, but a small body leaves in one write with its headers,
// which net/http does only for a reader that it knows. That saves a system call,
// and a process cannot freeze with such a request half sent.
func sendWhole(pool *http.Transport, r *http.Request) (*http.Response, error) {
	if r.ContentLength > 0 && r.ContentLength <= smallBody {
		body := make([]byte, r.ContentLength)
		_, err := io.ReadFull(r.Body, body)
		r.Body.Close()
		if err != nil {
			return nil, err
		}
		whole := *r
		whole.Body, r = io.NopCloser(bytes.NewReader(body)), &whole
	}
	return pool.RoundTrip(r)
}

type conn struct{ net.Conn }

// NetConn returns the connection underneath, as that of [tls.Conn] does.
func (c conn) NetConn() net.Conn { return c.Conn }

var uploadBuffers = sync.Pool{New: func() any { return new([uploadStep]byte) }}

// ReadFrom sends a body in an eighth of the system calls that io.Copy makes.
func (c conn) ReadFrom(r io.Reader) (int64, error) {
	buf := uploadBuffers.Get().(*[uploadStep]byte)
	defer uploadBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{c}, r, buf[:])
}
