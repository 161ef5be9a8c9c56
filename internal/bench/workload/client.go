package workload

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

const scanRows = 10

type op int

const (
	opGet op = iota
	opPut
	opScan
	opCommit
	opConflict
	opTransaction
)

var opNames = [...]string{"get", "put", "scan", "commit", "conflict", "transaction"}

// A client is one goroutine's share of a job. It allocates nothing while it runs.
type client struct {
	job        *Job
	id         author
	session    Session
	transactor Transactor // the session, if it is one
	random     rand.PCG
	drawn      [8]dataset.Row
	unused     int // of drawn
	codec      *dataset.Codec
	buffer     []byte
	writes     uint64
	recent     recentWrites

	phase   *harness.Phase
	lag     lagWatch
	since   time.Duration // when the present call began, or was due
	tallies [len(opNames)]*harness.Tally

	scanner scanner
}

func newClient(j *Job, id int) *client {
	c := &client{job: j, id: author(id), session: j.target.Session(), codec: j.config.Shape.Codec()}
	c.transactor, _ = c.session.(Transactor)
	c.buffer = make([]byte, 0, j.config.Shape.ValueSize)
	c.random.Seed(uint64(id), 0x5eed+j.config.Seed)
	c.scanner.init(c.session, c.codec, c.check)
	return c
}

// done records a call that has just returned.
func (c *client) done(o op, bytes int) {
	now := c.phase.Now()
	c.tallies[o].Add(now, now-c.since, bytes)
	c.since = now
}

func (c *client) uniform() dataset.Row { return dataset.Uniform(&c.random, c.job.config.Shape.Records) }

// skewed draws rows a few at a time, which lets the CPU overlap their hashing.
func (c *client) skewed() dataset.Row {
	if c.unused == 0 {
		for i := range c.drawn {
			c.drawn[i] = c.job.zipfian.Row(&c.random)
		}
		c.unused = len(c.drawn)
	}
	c.unused--
	return c.drawn[c.unused]
}

func (c *client) getUniform(ctx context.Context) error { return c.get(ctx, c.uniform()) }

func (c *client) getSkewed(ctx context.Context) error { return c.get(ctx, c.skewed()) }

func (c *client) putUniform(ctx context.Context) error { return c.put(ctx, c.uniform(), false) }

func (c *client) putDurably(ctx context.Context) error { return c.put(ctx, c.uniform(), true) }

func (c *client) ingest(ctx context.Context) error {
	return c.put(ctx, dataset.Row(c.job.ingested.Add(1)-1), false)
}

func (c *client) mix(ctx context.Context) error {
	row := c.skewed()
	if c.random.Uint64()>>11 < c.job.reads {
		return c.get(ctx, row)
	}
	return c.put(ctx, row, false)
}

func (c *client) getMissing(ctx context.Context) error {
	row := c.uniform()
	key := c.codec.AbsentKey(row)
	_, found, err := c.session.Get(ctx, c.buffer, key)
	if err != nil {
		return err
	} else if found {
		return harness.Wrong("the key after row %d was never written, but has a value", row)
	}
	c.done(opGet, len(key))
	return nil
}

func (c *client) get(ctx context.Context, row dataset.Row) error {
	version, err := c.read(ctx, row)
	if err != nil {
		return err
	}
	return c.check(row, version)
}

// read makes a timed get of a row that must exist, and returns its version.
func (c *client) read(ctx context.Context, row dataset.Row) (dataset.Version, error) {
	version, err := fetch(ctx, c.session, c.codec, c.buffer, row)
	if err == nil {
		c.done(opGet, c.job.config.Shape.KeySize+c.job.config.Shape.ValueSize)
	}
	return version, err
}

// check refuses a version that this client knows cannot be the row's.
func (c *client) check(row dataset.Row, version dataset.Version) error {
	return c.recent.admit(c.id, row, version)
}

func (c *client) put(ctx context.Context, row dataset.Row, wait bool) error {
	version, ticket, err := c.write(ctx, row, wait)
	if err != nil {
		return err
	}
	c.recent.note(row, version)
	if !wait && c.writes%lagSampling == 1 {
		c.lag.watch(ticket, c.since)
	}
	return nil
}

// write makes a timed put of a new version.
func (c *client) write(ctx context.Context, row dataset.Row, wait bool) (dataset.Version, Ticket, error) {
	c.writes++
	version := c.id.version(c.writes)
	key, value := c.codec.Key(row), c.codec.Value(row, version)
	ticket, err := c.session.Put(ctx, key, value, wait)
	if err == nil {
		c.done(opPut, len(key)+len(value))
	}
	return version, ticket, err
}

func (c *client) scan(ctx context.Context) error {
	shape, first := &c.job.config.Shape, c.uniform()
	end := min(first+scanRows, dataset.Row(shape.Records))
	if err := c.scanner.scan(ctx, first, end, false); err != nil {
		return err
	}
	c.done(opScan, int(end-first)*(shape.KeySize+shape.ValueSize))
	return nil
}
