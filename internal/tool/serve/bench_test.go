package serve

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// BenchmarkCalls times calls on loopback, from 16 clients for each core in the server's own
// process. The store is in memory, and the rows are cached.
func BenchmarkCalls(b *testing.B) {
	for _, size := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) { benchmarkCalls(b, size) })
	}
}

func benchmarkCalls(b *testing.B, size int) {
	const rows, many = 100, 10
	w := NewWorld(b, objstore.NewMemory())
	d := w.OpenDBWith("app", &db.Options{Stores: w.Base.Stores, MaxPutsPerSecond: 1e6})
	value, keys := []byte(Noise("value", size)), make([][]byte, rows+many)
	for i := range keys {
		keys[i] = []byte(Key(i))
		w.OK(d.Put(w.Ctx, keys[i], value))
	}
	w.OK(d.Flush(w.Ctx))
	access, err := NewAccess("127.0.0.1:0", Credentials{})
	w.OK(err)
	listener, err := access.Listen()
	w.OK(err)
	ctx, stop := context.WithCancel(w.Ctx)
	stopped := Start(func() error { return New(d, Options{Access: access, Logger: Quiet}).Serve(ctx, listener) })
	defer func() {
		stop()
		w.OK(stopped())
	}()

	url := "http://" + listener.Addr().String()
	h1, h2 := &http.Transport{MaxIdleConnsPerHost: 1000}, &http.Transport{Protocols: new(http.Protocols)}
	h2.Protocols.SetUnencryptedHTTP2(true)
	grpc := api.NewKVClient(&http.Client{Transport: h2}, url, connect.WithGRPC())
	plain := func(method string, i int, body []byte) error {
		r, _ := http.NewRequest(method, url+"/kv/"+string(keys[i]), bytes.NewReader(body))
		reply, err := h1.RoundTrip(r)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		if reply.StatusCode > http.StatusNoContent {
			return fmt.Errorf("status %s", reply.Status)
		}
		return Failure(io.Copy(io.Discard, reply.Body))
	}
	var ids atomic.Int64
	write := func(i int, id string) error {
		change := &api.Change{Op: &api.Change_Put{Put: &api.Entry{Key: keys[i], Value: value}}}
		return Failure(grpc.Write(ctx, &api.WriteRequest{RequestId: id, Changes: []*api.Change{change}}))
	}
	for _, c := range []struct {
		name string
		call func(i int) error
	}{
		{"get/library", func(i int) error { return Failure(d.Get(ctx, keys[i])) }},
		{"get/plain", func(i int) error { return plain("GET", i, nil) }},
		{"get/grpc", func(i int) error { return Failure(grpc.Get(ctx, &api.GetRequest{Key: keys[i]})) }},
		{"get-10/grpc", func(i int) error { return Failure(grpc.GetMany(ctx, &api.GetManyRequest{Keys: keys[i : i+many]})) }},
		{"scan-10/grpc", func(i int) error { return Failure(grpc.Scan(ctx, &api.ScanRequest{After: keys[i], Limit: many})) }},
		{"put/library", func(i int) error { return d.Put(ctx, keys[i], value) }},
		{"put/plain", func(i int) error { return plain("PUT", i, value) }},
		{"put/grpc", func(i int) error { return write(i, "") }},
		{"put/grpc-with-id", func(i int) error { return write(i, fmt.Sprint(ids.Add(1))) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetParallelism(16)
			var next atomic.Int64
			b.RunParallel(func(p *testing.PB) {
				for p.Next() {
					if err := c.call(int(next.Add(1) % rows)); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
}
