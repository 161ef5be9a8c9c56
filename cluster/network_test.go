package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/node"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// writerOnLoopback opens a node, and returns a stranger's handle on its manifest and its network.
func writerOnLoopback(t *testing.T) (*manifest.Object, *network) {
	store := objstore.NewMemory()
	o := &Options{Options: db.Options{Stores: objstore.Use(store), Logger: slog.New(slog.DiscardHandler)}}
	d := must(Open(t.Context(), store.Traits().URL, "127.0.0.1:0", o))
	t.Cleanup(func() { _ = d.Close(context.Background()) })
	stored := manifest.Open(store, nil, nil)
	must(stored.Read(t.Context()))
	return stored, must(newNetwork(nil, &Options{}))
}

// exchange says hello to the writer, sends it a request, and returns the reply.
func exchange(t *testing.T, n *network, state *manifest.State, request *node.Message) (*node.Reply, error) {
	l := must(n.Dial(t.Context(), *state.Group.Node(state.Writer.Node)))
	defer l.Close()
	err := errors.Join(l.Send(t.Context(), &node.Message{Hello: &node.Hello{Epoch: state.Writer.Epoch}}), l.Send(t.Context(), request))
	for m := new(node.Message); err == nil; m, err = l.Receive() {
		if m.Reply != nil {
			return m.Reply, nil
		}
	}
	return nil, err
}

func TestWriterServesOnlyListedKeysAndWellFormedBatches(t *testing.T) {
	stored, stranger := writerOnLoopback(t)
	ask := &node.Message{Request: &node.Request{Kind: node.Ask}}
	if reply, err := exchange(t, stranger, stored.Latest(), ask); err == nil {
		t.Fatalf("a key that is not listed got the reply %+v", reply)
	}
	state := must(stored.Commit(t.Context(), 0, func(state *manifest.State) error {
		state.Group.Add(stranger.self, state.Writer.Node)
		return nil
	}))
	if reply := must(exchange(t, stranger, state, ask)); reply.Fault != nil {
		t.Fatal(reply.Fault)
	}
	garbled := &node.Message{Request: &node.Request{Kind: node.Commit}, Data: []byte{0, 200}}
	if reply := must(exchange(t, stranger, state, garbled)); reply.Fault == nil || !errors.Is(reply.Fault, kv.ErrInvalid) {
		t.Fatalf("a malformed batch got the reply %+v", reply)
	}
}

func TestNodeDialsOnlyTheListedKey(t *testing.T) {
	stored, stranger := writerOnLoopback(t)
	other := stored.Latest().Group.Nodes[0]
	other.ID[0]++
	if _, err := stranger.Dial(t.Context(), other); !errors.Is(err, errImpostor) {
		t.Fatalf("got %v", err)
	}
}

func TestAdvertisedAddress(t *testing.T) {
	interfaces := func() (all []net.Addr, _ error) {
		for _, ip := range []string{"127.0.0.1", "fe80::1", "2001:db8::1", "192.0.2.7"} {
			all = append(all, &net.IPNet{IP: net.ParseIP(ip)})
		}
		return all, nil
	}
	for _, c := range []struct{ listening, given, want string }{
		{"127.0.0.1", "", "127.0.0.1:7070"},
		{"::", "", "192.0.2.7:7070"},
		{"0.0.0.0", "kv-0.kv", "kv-0.kv:7070"},
		{"::", "kv-0.kv:80", "kv-0.kv:80"},
		{"::", ":80", "192.0.2.7:80"},
		{"::", "2001:db8::2", "[2001:db8::2]:7070"},
		{"::", "http://kv-0:80", ""},
		{"::", "kv-0:port", ""},
	} {
		got, err := advertised(&net.TCPAddr{IP: net.ParseIP(c.listening), Port: 7070}, c.given, interfaces)
		if got != c.want || (c.want == "") != errors.Is(err, db.ErrInvalid) {
			t.Errorf("listening on %s, given %q: got %q and %v, want %q", c.listening, c.given, got, err, c.want)
		}
	}
}
