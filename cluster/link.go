package cluster

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"runtime"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/node"
)

const (
	// queueBytes bounds the data that waits to be sent, though one larger message may.
	queueBytes = 16 << 20
	bufferSize = 16 << 10 // one TLS record
	maxData    = 4 * kv.MaxBatch
)

// A frame is the part of a message that gob encodes. The data follows as it is, because gob
// would copy it, and keep a buffer as large as the largest.
type frame struct {
	Message  node.Message
	DataSize int
}

// A link has one goroutine, which sends together all the messages that are waiting.
type link struct {
	conn    *tls.Conn
	in      *bufio.Reader
	decoder *gob.Decoder
	queue   chan *node.Message
	room    *semaphore.Weighted
	life    context.Context
	end     context.CancelFunc
	done    chan struct{}
}

func newLink(conn *tls.Conn) *link {
	l := &link{
		conn: conn, in: bufio.NewReaderSize(conn, bufferSize), queue: make(chan *node.Message, 1024),
		room: semaphore.NewWeighted(queueBytes), done: make(chan struct{}),
	}
	l.decoder = gob.NewDecoder(l.in)
	l.life, l.end = context.WithCancel(context.Background())
	go l.run()
	return l
}

func weight(m *node.Message) int64 { return int64(min(len(m.Data), queueBytes)) }

func (l *link) Send(ctx context.Context, m *node.Message) error {
	if !l.room.TryAcquire(weight(m)) {
		bound, cancel := kv.Bind(ctx, l.life)
		defer cancel()
		if err := l.room.Acquire(bound, weight(m)); err != nil {
			return err
		}
	}
	select {
	case l.queue <- m:
		return nil
	case <-ctx.Done():
		l.room.Release(weight(m))
		return ctx.Err()
	case <-l.life.Done():
		return net.ErrClosed
	}
}

func (l *link) run() {
	defer close(l.done)
	defer l.hangUp()
	out := bufio.NewWriterSize(l.conn, bufferSize)
	encoder := gob.NewEncoder(out)
	for f := new(frame); ; {
		var m *node.Message
		select {
		case m = <-l.queue:
		case <-l.life.Done():
			return
		}
		f.Message, f.DataSize = *m, len(m.Data)
		f.Message.Data = nil
		if encoder.Encode(f) != nil {
			return
		}
		if _, err := out.Write(m.Data); err != nil {
			return
		}
		l.room.Release(weight(m))
		if len(l.queue) == 0 {
			runtime.Gosched() // callers that woke together are about to send too
		}
		if len(l.queue) == 0 && out.Flush() != nil {
			return
		}
	}
}

func (l *link) Receive() (*node.Message, error) {
	var f frame
	if err := l.decoder.Decode(&f); err != nil {
		return nil, err
	}
	if f.DataSize < 0 || f.DataSize > maxData {
		return nil, errors.New("the message is too large")
	}
	if f.DataSize > 0 {
		f.Message.Data = make([]byte, f.DataSize)
	}
	_, err := io.ReadFull(l.in, f.Message.Data)
	return &f.Message, err
}

// hangUp closes what lies beneath TLS, whose own Close would wait to say goodbye.
func (l *link) hangUp() {
	l.end()
	_ = l.conn.NetConn().Close()
}

func (l *link) Close() {
	l.hangUp()
	<-l.done
}
