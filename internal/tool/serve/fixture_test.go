package serve

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// pipes is a listener in memory, which can run in simulated time.
type pipes struct {
	accepted chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func newPipes() *pipes { return &pipes{accepted: make(chan net.Conn), closed: make(chan struct{})} }

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case c := <-p.accepted:
		return c, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.accepted <- far:
		return near, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

func (p *pipes) Addr() net.Addr { return &net.TCPAddr{} }

// A node is a running server and its clients.
type node struct {
	*World
	*Server
	db      *db.DB
	pipes   *pipes
	web     *http.Client // HTTP/1.1
	grpc    api.KVClient
	json    api.KVClient
	stop    func()
	stopped func() error // waits
}

const base = "http://localhost"

func start(w *World, d *db.DB, o Options) *node {
	if o.Access == nil {
		o.Access = new(Access)
	}
	o.Logger = Quiet
	n := &node{World: w, Server: New(d, o), db: d, pipes: newPipes()}
	h1, h2 := &http.Transport{DialContext: n.pipes.dial}, &http.Transport{DialContext: n.pipes.dial, Protocols: new(http.Protocols)}
	h2.Protocols.SetUnencryptedHTTP2(true)
	n.web = &http.Client{Transport: h1, CheckRedirect: func(*http.Request, []*http.Request) error { return errors.New("redirected") }}
	n.grpc = api.NewKVClient(&http.Client{Transport: h2}, base, connect.WithGRPC())
	n.json = api.NewKVClient(n.web, base, connect.WithProtoJSON())
	ctx, stop := context.WithCancel(w.Ctx)
	n.stop, n.stopped = stop, Start(func() error { return n.Serve(ctx, n.pipes) })
	w.Cleanup(func() {
		_ = n.stopped()
		h1.CloseIdleConnections()
		h2.CloseIdleConnections()
	})
	return n
}

// story tells of a node with a new database, in simulated time.
func story(t *testing.T, o Options, tell func(n *node)) {
	Story(t, func(w *World) {
		w.Base.MergeOperator, w.Base.MemtableSize = db.Append(), 0
		tell(start(w, w.OpenDB("app"), o))
	})
}

// try makes a plain request. The headers are names and values in turn.
func (n *node) try(method, path string, body io.Reader, headers ...string) (status int, text string, h http.Header) {
	n.Helper()
	r, err := http.NewRequestWithContext(n.Ctx, method, base+path, body)
	n.OK(err)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	reply, err := n.web.Do(r)
	n.OK(err)
	defer reply.Body.Close()
	all, err := io.ReadAll(reply.Body)
	n.OK(err)
	return reply.StatusCode, string(all), reply.Header
}

// answers makes a plain request, which must get this status.
func (n *node) answers(want int, method, path, body string, headers ...string) (string, http.Header) {
	n.Helper()
	status, text, h := n.try(method, path, strings.NewReader(body), headers...)
	n.Expect(status == want, "%s %.60s %q: got %d %.200q, want %d", method, path, headers, status, text, want)
	return text, h
}

func (n *node) refused(err error, want connect.Code, words ...string) {
	n.Helper()
	n.Expect(err != nil && connect.CodeOf(err) == want, "got %v, want %v", err, want)
	for _, word := range words {
		n.Expect(strings.Contains(err.Error(), word), "%v does not say %q", err, word)
	}
}

func put(key, value string) *api.Change {
	return &api.Change{Op: &api.Change_Put{Put: &api.Entry{Key: []byte(key), Value: []byte(value)}}}
}

func merge(key, operand string) *api.Change {
	return &api.Change{Op: &api.Change_Merge{Merge: &api.Entry{Key: []byte(key), Value: []byte(operand)}}}
}

func remove(key string) *api.Change {
	return &api.Change{Op: &api.Change_Delete{Delete: []byte(key)}}
}

func removeRange(keys *api.Range) *api.Change {
	return &api.Change{Op: &api.Change_DeleteRange{DeleteRange: keys}}
}

func absent(key string) *api.Condition {
	return &api.Condition{Key: []byte(key), Test: &api.Condition_Absent{Absent: true}}
}

func equals(key, value string) *api.Condition {
	return &api.Condition{Key: []byte(key), Test: &api.Condition_Equals{Equals: []byte(value)}}
}

func (n *node) write(id string, changes ...*api.Change) *api.WriteResponse {
	n.Helper()
	reply, err := n.grpc.Write(n.Ctx, &api.WriteRequest{RequestId: id, Changes: changes})
	n.OK(err)
	return reply
}

// pages returns every row of a scan as KEY=VALUE, and how many pages that took.
func (n *node) pages(r *api.ScanRequest) (rows []string, pages int) {
	n.Helper()
	for {
		page, err := n.grpc.Scan(n.Ctx, r)
		n.OK(err)
		pages++
		for _, row := range page.Rows {
			rows = append(rows, string(row.Key)+"="+string(row.Value))
		}
		if r.After = page.Next; len(r.After) == 0 {
			return rows, pages
		}
	}
}

func (n *node) shows(want ...string) {
	n.Helper()
	rows, _ := n.pages(&api.ScanRequest{})
	n.SameList(rows, want...)
}

// A transaction is the client's side of one.
type transaction struct {
	*connect.BidiStreamForClientSimple[api.TransactRequest, api.TransactResponse]
	node *node
}

func (n *node) transact(ctx context.Context) transaction {
	stream, err := n.grpc.Transact(ctx)
	n.OK(err)
	n.Cleanup(func() { _ = errors.Join(stream.CloseRequest(), stream.CloseResponse()) })
	return transaction{stream, n}
}

func (tx transaction) try(r *api.TransactRequest) (*api.TransactResponse, error) {
	_ = tx.Send(r) // Receive has the error
	return tx.Receive()
}

func (tx transaction) do(r *api.TransactRequest) *api.TransactResponse {
	tx.node.Helper()
	reply, err := tx.try(r)
	tx.node.OK(err)
	return reply
}

func begin(id string) *api.TransactRequest {
	return &api.TransactRequest{Step: &api.TransactRequest_Begin_{Begin: &api.TransactRequest_Begin{RequestId: id}}}
}

func getStep(key string) *api.TransactRequest {
	return &api.TransactRequest{Step: &api.TransactRequest_Get{Get: &api.GetRequest{Key: []byte(key)}}}
}

func writeStep(changes ...*api.Change) *api.TransactRequest {
	return &api.TransactRequest{Step: &api.TransactRequest_Write_{Write: &api.TransactRequest_Write{Changes: changes}}}
}

var (
	scanStep   = &api.TransactRequest{Step: &api.TransactRequest_Scan{Scan: &api.ScanRequest{}}}
	commitStep = &api.TransactRequest{Step: &api.TransactRequest_Commit_{Commit: &api.TransactRequest_Commit{}}}
)

// follow opens a feed, and returns it once it has said where it starts.
func (n *node) follow(client api.KVClient, r *api.FeedRequest) *connect.ServerStreamForClient[api.FeedResponse] {
	n.Helper()
	feed, err := client.Feed(n.Ctx, r)
	n.OK(err)
	n.Cleanup(func() { _ = feed.Close() })
	n.Expect(feed.Receive() && len(feed.Msg().Changes) == 0, "the feed starts with %v, %v", feed.Msg(), feed.Err())
	return feed
}

// holdsNothing demands that no request has left anything behind.
func (n *node) holdsNothing() {
	n.Helper()
	Pass(0)
	s := n.db.Stats()
	n.Expect(s.Transactions+s.Cursors+s.Snapshots+s.Feeds == 0, "the database has %d transactions, %d cursors, %d snapshots and %d feeds", s.Transactions, s.Cursors, s.Snapshots, s.Feeds)
	calls, streams, bytes := n.calls.used.Load(), n.streams.used.Load(), n.memory.used.Load()
	n.Expect(calls == 0 && streams == 0 && bytes == 0, "the server counts %d calls, %d streams and %d bytes", calls, streams, bytes)
}
