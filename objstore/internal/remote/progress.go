package remote

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

// reportEvery is how often an upload's progress is looked at.
const reportEvery = 50 * time.Millisecond

// A download is a reply's body that reports what is read from it.
type download struct {
	io.ReadCloser
	ctx context.Context
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	transfer.Moved(d.ctx, n)
	return n, err
}

// An upload is a request's body that reports how much of it has reached the peer.
// The kernel takes megabytes at once and may need minutes to send them, so its own
// count is used where there is one. Elsewhere, what has been read counts as sent.
type upload struct {
	io.ReadCloser
	ctx  context.Context
	size int64 // or zero if unknown
	read atomic.Int64

	mu       sync.Mutex
	timer    *time.Timer // nil once the request has ended
	socket   *net.TCPConn
	before   int64 // what the socket had delivered when the request got it
	reported int64
}

// sendWatched sends r, and reports the progress of its body until the reply comes.
func sendWatched(r *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	if r.Body == nil || r.Body == http.NoBody {
		return send(r)
	}
	u := &upload{ReadCloser: r.Body, ctx: r.Context(), size: max(r.ContentLength, 0)}
	r = r.WithContext(httptrace.WithClientTrace(u.ctx, &httptrace.ClientTrace{GotConn: u.begin}))
	r.Body = u
	u.mu.Lock()
	u.timer = time.AfterFunc(reportEvery, u.tick)
	u.mu.Unlock()
	reply, err := send(r)
	u.end(err == nil && reply.StatusCode < http.StatusMultipleChoices)
	return reply, err
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	u.read.Add(int64(n))
	return n, err
}

func (u *upload) begin(got httptrace.GotConnInfo) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.socket = socketOf(got.Conn)
	u.before, _ = delivered(u.socket)
	// The rest of an abandoned upload must not take the link from its retry.
	u.setLinger(0)
}

func (u *upload) setLinger(seconds int) {
	if u.socket != nil && (u.size == 0 || u.size > smallBody) {
		_ = u.socket.SetLinger(seconds) // fails only once the socket is closed
	}
}

func (u *upload) tick() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.timer == nil {
		return
	}
	sent := u.read.Load()
	if total, ok := delivered(u.socket); ok {
		sent = min(sent, total-u.before)
	} else if u.before > 0 { // the socket has just been closed
		sent = 0
	}
	u.report(sent)
	u.timer.Reset(reportEvery)
}

func (u *upload) end(accepted bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.timer.Stop()
	u.timer = nil
	u.setLinger(-1)
	if accepted {
		u.report(u.read.Load())
	}
}

func (u *upload) report(sent int64) {
	if sent > u.reported {
		transfer.Moved(u.ctx, int(sent-u.reported))
		u.reported = sent
	}
}

// socketOf returns the socket below any layers of TLS, or nil if it is hidden.
func socketOf(c net.Conn) *net.TCPConn {
	for {
		layer, ok := c.(interface{ NetConn() net.Conn })
		if !ok {
			socket, _ := c.(*net.TCPConn)
			return socket
		}
		c = layer.NetConn()
	}
}

// delivered returns how many bytes have left through socket, if the system says.
func delivered(socket *net.TCPConn) (n int64, ok bool) {
	if socket == nil {
		return 0, false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, false
	}
	err = raw.Control(func(fd uintptr) { n, ok = kernelCount(fd) })
	return n, ok && err == nil
}
