// Kvserver is an HTTP key-value service with read replicas and failover.
//
//	kvserver ./data
//	kvserver -replica -listen 127.0.0.1:8081 ./data
//
//	curl -i -X PUT -d hello 127.0.0.1:8080/kv/greeting  # Slatekv-Seq: N
//	curl '127.0.0.1:8081/kv/greeting?after=N'           # read your write on the replica
//	curl -X POST 127.0.0.1:8081/promote                 # fail over; the old primary exits
//
// A write that answers 504 may yet be durable. If it has a Slatekv-Seq, a read with
// that number answers 410 if it was lost. Values may have up to 1 MiB.
//
// It has no authentication, so put a proxy in front of it before it leaves loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/slatekv/slatekv/objstore/s3"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve")
	replica := flag.Bool("replica", false, "follow the primary until POST /promote")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: kvserver [-listen ADDRESS] [-replica] URL")
	}
	// Listening comes first, so that a port in use does not cost the primary its place.
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	s, err := open(ctx, flag.Arg(0), *replica)
	if err == nil {
		log.Print("serving on ", listener.Addr())
		err = s.serve(ctx, listener)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// serve answers requests until ctx ends or another primary takes over, and then closes s.
func (s *server) serve(ctx context.Context, listener net.Listener) (err error) {
	web := &http.Server{
		Handler: s.handler(), MaxHeaderBytes: 16 << 10,
		ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout,
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case <-ctx.Done():
	case <-s.reads.Done():
		err = s.reads.Err()
	case err = <-failed:
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return errors.Join(err, web.Shutdown(ctx), s.close(ctx))
}
