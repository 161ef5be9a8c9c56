package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/slatekv/slatekv/db"
)

// A node is a server on loopback.
type node struct {
	t      *testing.T
	url    string
	exited func() error // waits
}

func start(t *testing.T, dir string, replica bool) *node {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s, err := open(t.Context(), dir, replica)
	if err != nil {
		t.Fatal(err)
	}
	result := make(chan error, 1)
	go func() { result <- s.serve(t.Context(), listener) }()
	n := &node{t, "http://" + listener.Addr().String(), sync.OnceValue(func() error { return <-result })}
	t.Cleanup(func() {
		if err := n.exited(); err != nil && !errors.Is(err, db.ErrFenced) {
			t.Error(err)
		}
	})
	return n
}

func (n *node) do(method, path, body string, want int) (reply, seq string) {
	n.t.Helper()
	request, err := http.NewRequestWithContext(context.Background(), method, n.url+path, strings.NewReader(body))
	if err != nil {
		n.t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		n.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != want {
		n.t.Fatalf("%s %s: %s %q, %v; want %d", method, path, response.Status, text, err, want)
	}
	return string(text), response.Header.Get(seqHeader)
}

func (n *node) expect(path, want string) {
	n.t.Helper()
	if got, _ := n.do("GET", path, "", http.StatusOK); got != want {
		n.t.Errorf("%s is %q, not %q", path, got, want)
	}
}

func TestAClientReadsItsWritesOnAReplica(t *testing.T) {
	dir := t.TempDir()
	primary, replica := start(t, dir, false), start(t, dir, true)
	for i := range 10 {
		_, seq := primary.do("PUT", "/kv/a/b%20c", strconv.Itoa(i), http.StatusOK)
		replica.expect("/kv/a/b%20c?after="+seq, strconv.Itoa(i))
	}
	_, seq := primary.do("DELETE", "/kv/a/b%20c", "", http.StatusOK)
	replica.do("GET", "/kv/a/b%20c?after="+seq, "", http.StatusNotFound)
}

func TestFailoverKeepsAcknowledgedWritesAndStopsTheOldPrimary(t *testing.T) {
	dir := t.TempDir()
	old, next, bystander := start(t, dir, false), start(t, dir, true), start(t, dir, true)
	_, before := old.do("PUT", "/kv/k", "before", http.StatusOK)
	next.do("PUT", "/kv/k", "too soon", http.StatusConflict)
	next.do("POST", "/promote", "", http.StatusOK)
	next.do("POST", "/promote", "", http.StatusOK)

	_, lost := old.do("PUT", "/kv/k", "too late", http.StatusGatewayTimeout)
	if err := old.exited(); !errors.Is(err, db.ErrFenced) {
		t.Errorf("the old primary exited with %v", err)
	}
	next.do("GET", "/kv/k?after="+lost, "", http.StatusGone)
	next.expect("/kv/k?after="+before, "before")

	_, after := next.do("PUT", "/kv/k", "after", http.StatusOK)
	next.expect("/kv/k", "after")
	bystander.expect("/kv/k?after="+after, "after")
}

func TestBadRequestsChangeNothing(t *testing.T) {
	n := start(t, t.TempDir(), false)
	n.do("PUT", "/kv/k", strings.Repeat("x", maxValue+1), http.StatusRequestEntityTooLarge)
	n.do("PUT", "/kv/", "no key", http.StatusBadRequest)
	n.do("GET", "/kv/k?after=soon", "", http.StatusBadRequest)
	n.do("GET", "/kv/k?after=999999999999999", "", http.StatusBadRequest)
	n.do("GET", "/kv/k", "", http.StatusNotFound)
	n.do("PUT", "/kv/k", strings.Repeat("x", maxValue), http.StatusOK)
}
