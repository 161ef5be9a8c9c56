package remote

import (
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
	t.IdleConnTimeout, t.ResponseHeaderTimeout = time.Minute, maxSilence
	t.ReadBufferSize = 16 << 10
	t.DisableCompression = true
	// HTTP/2 would put a hedge on the same slow connection as its twin.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	return t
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
