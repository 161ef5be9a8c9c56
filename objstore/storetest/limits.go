package storetest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/slatekv/slatekv/objstore"
)

// A Capped store holds only so many bytes, as a small disk does.
type Capped struct {
	objstore.Store

	mu       sync.Mutex
	capacity int64
	used     int64
	sizes    map[string]int64
}

// WithCapacity limits s to bytes, which include what it holds already. From now
// on every write must go through the result. As in a folder, replacing an object
// needs room for both copies.
func WithCapacity(s objstore.Store, bytes int64) *Capped {
	c := &Capped{Store: s, capacity: bytes, sizes: map[string]int64{}}
	held, err := listAll(context.Background(), s, "")
	if err != nil {
		panic(fmt.Sprintf("storetest: list the store to be capped: %v", err))
	}
	for _, a := range held {
		c.sizes[a.Name] = a.Size
		c.used += a.Size
	}
	return c
}

// SetCapacity changes the limit, which may be less than the store holds.
func (c *Capped) SetCapacity(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.capacity = bytes
}

// Used returns how many bytes the store holds.
func (c *Capped) Used() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}

// Room implements [objstore.Bounded].
func (c *Capped) Room() (free int64, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.capacity-c.used, 0), true
}

// Put fails with [objstore.ErrFull] if data does not fit.
func (c *Capped) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := int64(len(data))
	old, exists := c.sizes[name]
	if cond.Absent && exists {
		return "", objstore.ErrCondition
	}
	if max(size, 1) > c.capacity-c.used {
		return "", fmt.Errorf("%w: %d of %d bytes are used", objstore.ErrFull, c.used, c.capacity)
	}
	v, err := c.Store.Put(ctx, name, data, cond)
	if err == nil {
		c.sizes[name] = size
		c.used += size - old
	}
	return v, err
}

// Delete implements [objstore.Store].
func (c *Capped) Delete(ctx context.Context, names []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.Store.Delete(ctx, names); err != nil {
		return err
	}
	for _, name := range names {
		c.used -= c.sizes[name]
		delete(c.sizes, name)
	}
	return nil
}

type paced struct {
	objstore.Store
	gap time.Duration

	mu      sync.Mutex
	written map[string]time.Time
}

// WithRewriteGap makes s refuse a Put that comes less than gap after the last
// successful one to its name, as Google Cloud Storage does with status 429.
func WithRewriteGap(s objstore.Store, gap time.Duration) objstore.Store {
	return &paced{Store: s, gap: gap, written: map[string]time.Time{}}
}

func (p *paced) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last, ok := p.written[name]; ok && time.Since(last) < p.gap {
		return "", fmt.Errorf("%w: injected 429: the name was written less than %v ago", objstore.ErrUnavailable, p.gap)
	}
	v, err := p.Store.Put(ctx, name, data, cond)
	if err == nil {
		p.written[name] = time.Now()
	}
	return v, err
}

func (p *paced) Traits() objstore.Traits {
	t := p.Store.Traits()
	t.RewriteGap = p.gap
	return t
}

func (p *paced) Room() (free int64, known bool) { return objstore.Room(p.Store) }
