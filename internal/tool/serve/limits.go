package serve

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

// DefaultMaxRequest is the default of [Options.MaxRequest].
const DefaultMaxRequest = 16 << 20

const (
	maxConnections = 8192
	maxCalls       = 4096
	maxStreams     = 512 // of those calls, the transactions and feeds
	maxHeaderBytes = 32 << 10
	maxItems       = 10_000 // keys, changes or conditions in a request, and rows in a page
	defaultPage    = 1000
	pageBytes      = 1 << 20

	// callTime limits every call but a feed, and how long a feed's client may leave it unread.
	callTime = 30 * time.Second
	// replyTime is what a call that has run out of time gets to say so.
	replyTime = 5 * time.Second

	// sharedRequests is the memory that all calls share, in requests of the largest size.
	sharedRequests = 8
	// ownBytes is what a call may hold beside that, so that large calls cannot starve small ones.
	ownBytes = 16 << 10
	// itemBytes is about what a row or a change takes in memory, beside its key and value.
	itemBytes = 128
)

// A quota is how much of something is in use.
type quota struct {
	limit         int64
	used, refused atomic.Int64
}

// take reports whether n more fit, for a caller who already has some. Whoever is alone may
// pass the limit, or a value that is larger than it could never be read.
func (q *quota) take(n, has int64) bool {
	if used := q.used.Add(n); used > q.limit && used > has+n {
		q.used.Add(-n)
		q.refused.Add(1)
		return false
	}
	return true
}

func (q *quota) release(n int64) { q.used.Add(-n) }

// A call is the memory of one request and its reply. It is also the request's body, which
// it counts as that is read.
type call struct {
	io.ReadCloser
	reply                    http.ResponseWriter
	memory                   *quota
	received, expected, most int64 // bytes of the body

	mu   sync.Mutex
	held int64
}

type callKey struct{}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

func (c *call) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.received += int64(n)
	if err := c.expect(c.received); err != nil {
		return 0, coded(err)
	}
	return n, err
}

// expect makes room for a body of at least size bytes.
func (c *call) expect(size int64) error {
	switch {
	case size <= c.expected:
		return nil
	case size > c.most:
		return tooLarge("request", c.most)
	}
	if err := c.hold(int(size - c.expected)); err != nil {
		return err
	}
	c.expected = size
	return nil
}

func tooLarge(what string, most int64) error {
	return fmt.Errorf("%w: the %s is over %s; split it, or raise --max-request", errTooLarge, what, humanize.IBytes(uint64(most)))
}

// hold counts n more bytes until the call ends, or fails if the node has no room for them.
func (c *call) hold(n int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, after := shared(c.held), shared(c.held+int64(n))
	if after > before && !c.memory.take(after-before, before) {
		return fmt.Errorf("%w: other requests hold all of its memory", errBusy)
	}
	c.held += int64(n)
	return nil
}

// keep lets go of all but n bytes.
func (c *call) keep(n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n = min(n, c.held)
	c.memory.release(shared(c.held) - shared(n))
	c.held = n
}

func shared(held int64) int64 { return max(held-ownBytes, 0) }

// writeWithin sets how long the client has to take what is written next. Zero is no limit.
func (c *call) writeWithin(limit time.Duration) {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	_ = http.NewResponseController(c.reply).SetWriteDeadline(deadline) // it fails only if the client has gone
}
