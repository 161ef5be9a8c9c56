package remote

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
)

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestASmallUploadLeavesInOneWrite(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) != smallBody {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer server.Close()
	var writes atomic.Int64
	pool := new(http.Transport)
	transport := NewTransport(pool)
	dial := pool.DialContext
	pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		c, err := dial(ctx, network, addr)
		return countingConn{c, &writes}, err
	}
	opaque := struct{ io.Reader }{strings.NewReader(strings.Repeat("x", smallBody))}
	r, err := http.NewRequest(http.MethodPut, server.URL, opaque)
	if err != nil {
		t.Fatal(err)
	}
	r.ContentLength = smallBody
	reply, err := transport.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK || writes.Load() != 1 {
		t.Errorf("got %s after %d writes", reply.Status, writes.Load())
	}
}
