package remote

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

func TestProgressIsWhatHasReachedThePeer(t *testing.T) {
	const size = 2 << 20 // which the sender's kernel takes at once
	var moved, whileUnread atomic.Int64
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = w.Write(make([]byte, size))
			return
		}
		for moved.Load() == 0 && r.Context().Err() == nil {
			time.Sleep(reportEvery)
		}
		time.Sleep(4 * reportEvery)
		whileUnread.Store(moved.Load())
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	defer server.Close()
	transport := NewTransport(server.Client().Transport.(*http.Transport).Clone())
	defer transport.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ctx = transfer.Watch(ctx, &transfer.Attempt{Moved: func(n int) { moved.Add(int64(n)) }})
	for method, body := range map[string][]byte{http.MethodPut: make([]byte, size), http.MethodGet: nil} {
		r, err := http.NewRequestWithContext(ctx, method, server.URL, bytes.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		reply, err := transport.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
		if got := moved.Swap(0); got != size {
			t.Errorf("a %s of %d bytes reported %d", method, size, got)
		}
	}
	if runtime.GOOS == "linux" && whileUnread.Load() > size/4 {
		t.Errorf("%d bytes were reported before the peer had read any", whileUnread.Load())
	}
}
