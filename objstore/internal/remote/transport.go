package remote

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	maxIdleConns = 1024
	// maxSilence ends a connection that takes no more of an upload, or does not
	// answer it, long before the deadline that a large body is allowed.
	maxSilence = time.Minute
	uploadStep = 256 << 10
	smallBody  = 28 << 10
)

// Tune sets t up for many requests at once, and returns it.
func Tune(t *http.Transport) *http.Transport {
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	t.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := dialer.DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return conn{c}, nil
	}
	t.MaxIdleConns, t.MaxIdleConnsPerHost = maxIdleConns, maxIdleConns
	t.TLSHandshakeTimeout = dialer.Timeout // a dial outlives the request that began it
	t.IdleConnTimeout, t.ResponseHeaderTimeout = time.Minute, maxSilence
	t.ReadBufferSize, t.WriteBufferSize = 16<<10, smallBody+4<<10
	t.DisableCompression = true
	// HTTP/2 would put a hedge on the same slow connection as its twin.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	return t
}

// Send is t.RoundTrip, but a small body leaves in one write with its headers,
// which net/http does only for a reader that it knows. That saves a system call,
// and a process cannot freeze with such a request half sent.
func Send(t *http.Transport, r *http.Request) (*http.Response, error) {
	if r.ContentLength > 0 && r.ContentLength <= smallBody {
		body := make([]byte, r.ContentLength)
		_, err := io.ReadFull(r.Body, body)
		if r.Body.Close(); err != nil {
			return nil, err
		}
		whole := *r
		whole.Body, r = io.NopCloser(bytes.NewReader(body)), &whole
	}
	return t.RoundTrip(r)
}

type conn struct{ net.Conn }

func (c conn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(maxSilence)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

var uploadBuffers = sync.Pool{New: func() any { return new([uploadStep]byte) }}

// ReadFrom sends a body in an eighth of the system calls that io.Copy makes.
func (c conn) ReadFrom(r io.Reader) (int64, error) {
	buf := uploadBuffers.Get().(*[uploadStep]byte)
	defer uploadBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{c}, r, buf[:])
}
