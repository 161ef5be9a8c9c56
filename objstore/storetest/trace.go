package storetest

import (
	"fmt"
	"strings"
	"time"

	"github.com/slatekv/slatekv/objstore"
)

// An Op is a kind of request.
type Op string

// The methods of a store that make requests.
const (
	Get    Op = "get"
	ReadAt Op = "read"
	Put    Op = "put"
	Delete Op = "delete"
	List   Op = "list"
)

// An Event is a request as a [Hook] sees it.
type Event struct {
	N     int // the request's number, from 1
	Op    Op
	Name  string             // the object, the prefix of a List, or the first of Names
	Names []string           // of a Delete
	Cond  objstore.Condition // of a Put
	After bool               // the store has dealt with the request
	Err   error              // its outcome, if After
}

const traceLength = 1000

// A log counts requests and keeps the latest outcomes.
type log struct {
	total   int
	byOp    map[Op]int
	records []record // oldest first
}

type record struct {
	at    time.Time
	event Event
	step  string
}

func (f *Faulty) record(e Event, step string, err error) {
	e.Err = err
	f.mu.Lock()
	defer f.mu.Unlock()
	f.log.records = append(f.log.records, record{time.Now(), e, step})
	if len(f.log.records) > traceLength {
		f.log.records = f.log.records[1:]
	}
}

// Requests returns how many requests of the given kinds have started, or of all
// kinds if none is given.
func (f *Faulty) Requests(ops ...Op) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(ops) == 0 {
		return f.log.total
	}
	for _, op := range ops {
		n += f.log.byOp[op]
	}
	return n
}

// Trace returns the last thousand outcomes, a line each. Lines start with the
// time, so the traces of several processes can be sorted into one.
func (f *Faulty) Trace() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var b strings.Builder
	for _, r := range f.log.records {
		e, outcome := r.event, "ok"
		if e.Err != nil {
			outcome = e.Err.Error()
		}
		switch {
		case e.Op == Delete:
			e.Name = strings.Join(e.Names, " ")
		case e.Cond.Absent:
			e.Name += " if absent"
		case e.Cond.Match != "":
			e.Name += " if " + string(e.Cond.Match)
		}
		fmt.Fprintf(&b, "%s #%d %s %s %s %s\n", r.at.UTC().Format("01-02 15:04:05.000000"), e.N, e.Op, e.Name, r.step, outcome)
	}
	return b.String()
}
