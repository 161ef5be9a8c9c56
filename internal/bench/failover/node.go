package failover

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
)

const (
	reportEvery = 20 * time.Millisecond
	valueSize   = 400
	hotKey      = "hot"
)

// A load is what a node is told to do, until it is told otherwise.
type load struct {
	Writers, Readers int
}

// A report is what a node has done since its last one.
type report struct {
	Load         load
	Role         db.Role
	Requests     objstore.Usage
	Puts, Gets   []time.Duration
	Acknowledged map[stream]int64 // the streams that have grown, and how far
	Failed       []string
}

// A stream is the writes of one client. Write i stores a row, and adds one to the stream's count.
type stream string

func (s stream) rowKey(i int64) []byte { return fmt.Appendf(nil, "row/%s/%012d", s, i) }
func (s stream) countKey() []byte      { return []byte(countPrefix + s) }

const countPrefix = "count/"

// rowValue fills dst with bytes that follow from the key.
func rowValue(dst, key []byte) []byte {
	for len(dst) < valueSize {
		dst = append(dst, key...)
	}
	return dst[:valueSize]
}

// A node is the inside of one child process.
type node struct {
	name    string
	db      *db.DB
	streams []int64 // how many writes of each have been acknowledged

	mu     sync.Mutex
	report report
}

// Node is the whole life of a child process. It takes loads from in until that ends, and
// writes reports to out.
func Node(ctx context.Context, url, name string, in io.Reader, out io.Writer) error {
	d, err := cluster.Open(ctx, url, "127.0.0.1:0", &cluster.Options{Options: db.Options{
		MergeOperator: db.Int64Add(), Retention: -1, Logger: slog.New(slog.DiscardHandler),
	}})
	if err != nil {
		return err
	}
	n := &node{name: name, db: d}
	reporting, stop := context.WithCancel(ctx)
	var reporter sync.WaitGroup
	reporter.Go(func() { n.tell(reporting, gob.NewEncoder(out)) })
	finish := func() {}
	for loads := gob.NewDecoder(in); err == nil; {
		var next load
		err = loads.Decode(&next)
		finish()
		finish = n.start(ctx, next)
	}
	err = d.Close(ctx)
	stop()
	reporter.Wait()
	return err
}

func (n *node) tell(ctx context.Context, out *gob.Encoder) {
	for last := false; !last; time.Sleep(reportEvery) {
		last = ctx.Err() != nil
		stats := n.db.Stats()
		n.mu.Lock()
		r := n.report
		n.report = report{Load: r.Load}
		n.mu.Unlock()
		r.Role, r.Requests = stats.Role, stats.Requests
		last = out.Encode(r) != nil || last
	}
}

func (n *node) note(f func(*report)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f(&n.report)
}

// start runs clients, and returns a function that lets each finish its call.
func (n *node) start(ctx context.Context, l load) (finish func()) {
	running, stop := context.WithCancel(ctx)
	var clients sync.WaitGroup
	repeat := func(call func() error) {
		clients.Go(func() {
			var err error
			for err == nil && running.Err() == nil {
				err = call()
			}
			if err != nil {
				n.note(func(r *report) { r.Failed = append(r.Failed, err.Error()) })
			}
		})
	}
	n.note(func(r *report) { r.Load = l })
	n.streams = append(n.streams, make([]int64, max(l.Writers-len(n.streams), 0))...)
	for i := range l.Writers {
		w := &writer{node: n, stream: stream(fmt.Sprintf("%s-%04d", n.name, i)), count: &n.streams[i]}
		repeat(func() error { return w.put(ctx) })
	}
	for range l.Readers {
		repeat(func() error { return n.get(ctx) })
	}
	return func() {
		stop()
		clients.Wait()
	}
}

type writer struct {
	node   *node
	stream stream
	count  *int64
	batch  db.Batch
	value  []byte
}

var one = db.EncodeInt64(1)

func (w *writer) put(ctx context.Context) error {
	key := w.stream.rowKey(*w.count + 1)
	w.value = rowValue(w.value[:0], key)
	w.batch.Reset()
	w.batch.Put(key, w.value)
	w.batch.Merge(w.stream.countKey(), one)
	began := time.Now()
	if _, err := w.node.db.Write(ctx, &w.batch, nil); err != nil {
		return err
	}
	took := time.Since(began)
	*w.count++
	w.node.note(func(r *report) {
		if r.Acknowledged == nil {
			r.Acknowledged = map[stream]int64{}
		}
		r.Puts, r.Acknowledged[w.stream] = append(r.Puts, took), *w.count
	})
	return nil
}

func (n *node) get(ctx context.Context) error {
	began := time.Now()
	value, err := n.db.Get(ctx, []byte(hotKey))
	took := time.Since(began)
	if err == nil && string(value) != hotKey {
		err = errors.New("a read gave a value that was never written")
	}
	n.note(func(r *report) { r.Gets = append(r.Gets, took) })
	return err
}
