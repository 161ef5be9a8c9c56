package pattern

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/slatekv/slatekv/internal/bench/harness"
)

// A space is the first byte of a kind of key. A key goes on with its client and a number.
type space byte

const (
	counters  space = 'c'
	documents space = 'd'
	index     space = 'i'
	jobs      space = 'j'
	points    space = 'p'
	residents space = 'r'
	logins    space = 's'
)

// A client is what all actors have in common.
type client struct {
	Conn
	*rand.Rand
	id     int
	rows   int // how many residents it has
	checks int64

	keys      [4][]byte // used in turn
	turn      int
	made, got []byte
}

// key returns a key, which is valid until three more have been made.
func (c *client) key(s space, n int) []byte {
	c.turn++
	key := &c.keys[c.turn%len(c.keys)]
	*key = binary.BigEndian.AppendUint32(append((*key)[:0], byte(s)), uint32(c.id))
	*key = binary.BigEndian.AppendUint64(*key, uint64(n))
	return *key
}

// numberOf is the inverse of key.
func numberOf(key []byte) int { return int(binary.BigEndian.Uint64(key[len(key)-8:])) }

// end is above every number in a key.
const end = math.MaxInt

// value returns the incompressible bytes of a version of a row, until the next call.
func (c *client) value(n, version, size int) []byte {
	source := rand.NewPCG(uint64(n), uint64(c.id)<<40|uint64(version))
	for c.made = c.made[:0]; len(c.made) < size; {
		c.made = binary.LittleEndian.AppendUint64(c.made, source.Uint64())
	}
	return c.made[:size]
}

// get reads a row, and fails if it is there with any value but that of the version.
func (c *client) get(ctx context.Context, s space, n, version, size int) (found bool, err error) {
	c.checks++
	c.got, found, err = c.Get(ctx, c.got[:0], c.key(s, n))
	if err == nil && found && !bytes.Equal(c.got, c.value(n, version, size)) {
		err = c.wrong(s, n, "is not at version %d", version)
	}
	return found, err
}

// expect is like get for a row that must be there.
func (c *client) expect(ctx context.Context, s space, n, version, size int) error {
	found, err := c.get(ctx, s, n, version, size)
	if err == nil && !found {
		return c.wrong(s, n, "is missing")
	}
	return err
}

// expectNext scans from a number, and expects first the rows from first up to last. With
// all, it expects no more.
func (c *client) expectNext(ctx context.Context, s space, from, first, last, size int, all bool) error {
	n, right := first, true
	err := c.Scan(ctx, c.key(s, from), c.key(s, end), func(key, value []byte) bool {
		c.checks++
		if right = n < last && numberOf(key) == n && bytes.Equal(value, c.value(n, 0, size)); right {
			n++
		}
		return right && (all || n < last)
	})
	if err == nil && (!right || n < last) {
		return c.wrong(s, n, "is missing or wrong, or another stands in its place")
	}
	return err
}

// expectRun expects the space to hold exactly the rows from first up to last.
func (c *client) expectRun(ctx context.Context, s space, first, last, size int) error {
	return c.expectNext(ctx, s, 0, first, last, size, true)
}

func (c *client) wrong(s space, n int, format string, args ...any) error {
	return harness.Wrong("row %c/%d/%d "+format, append([]any{s, c.id, n}, args...)...)
}

// loadEach stages something for each number below count, and commits in batches.
func (c *client) loadEach(ctx context.Context, count int, stage func(n int)) error {
	const perBatch = 100
	for n := range count {
		stage(n)
		if n%perBatch == perBatch-1 || n == count-1 {
			if err := c.Commit(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *client) loadResidents(ctx context.Context) error {
	return c.loadEach(ctx, c.rows, func(n int) { c.Put(c.key(residents, n), c.value(n, 0, residentSize), 0) })
}
