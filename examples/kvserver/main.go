// Kvserver is an HTTP key-value service. Run as many copies as you like: each takes reads and
// writes, and the others go on when one dies.
//
//	kvserver ./data &
//	kvserver -listen 127.0.0.1:8081 ./data &
//
//	curl -X PUT -d hello 127.0.0.1:8080/kv/greeting
//	curl 127.0.0.1:8081/kv/greeting
//
// It has no authentication. For a finished service, see slatekv serve.
package main

import (
	"context"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	_ "github.com/slatekv/slatekv/objstore/s3"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address for clients")
	peers := flag.String("peers", "127.0.0.1:0", "the address for the other copies")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: kvserver [-listen ADDRESS] [-peers ADDRESS] URL")
	}
	if err := run(flag.Arg(0), *listen, *peers); err != nil {
		log.Fatal(err)
	}
}

func run(url, listen, peers string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	d, err := cluster.Open(ctx, url, peers, nil)
	if err != nil {
		return err
	}
	web := &http.Server{Addr: listen, Handler: handler(d), ReadTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- web.ListenAndServe() }()
	select {
	case <-ctx.Done():
	case <-d.Done():
		err = d.Err()
	case err = <-failed:
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(err, web.Shutdown(ctx), d.Close(ctx)) // Close hands over to another copy
}

func handler(d *db.DB) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /kv/{key...}", func(w http.ResponseWriter, r *http.Request) {
		value, err := d.Get(r.Context(), []byte(r.PathValue("key")))
		reply(w, value, err)
	})
	mux.HandleFunc("PUT /kv/{key...}", func(w http.ResponseWriter, r *http.Request) {
		value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		reply(w, nil, d.Put(r.Context(), []byte(r.PathValue("key")), value))
	})
	mux.HandleFunc("DELETE /kv/{key...}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, nil, d.Delete(r.Context(), []byte(r.PathValue("key"))))
	})
	return http.NewCrossOriginProtection().Handler(http.TimeoutHandler(mux, 30*time.Second, "timed out"))
}

func reply(w http.ResponseWriter, value []byte, err error) {
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_, _ = w.Write(value) // it fails only if the client has gone
	case errors.Is(err, db.ErrNotFound):
		http.Error(w, "no such key", http.StatusNotFound)
	case errors.Is(err, db.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		log.Print(err)
		http.Error(w, "unavailable; a write may or may not have been applied", http.StatusServiceUnavailable)
	}
}
