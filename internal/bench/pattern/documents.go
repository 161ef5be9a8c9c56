package pattern

import (
	"context"
	"slices"
)

// A collection is documents, each with one tag, and an index with a row for each tag and
// document. A change to a document gives it a new tag.
type collection struct {
	*client
	documents []document
	tagged    []int // how many documents have each tag
	found     []int
}

type document struct{ version, tag int }

const documentSize, documentsPerTag = 600, 4

func newDocuments(c *client) actor {
	return &collection{client: c, documents: make([]document, c.rows), tagged: make([]int, max(1, c.rows/documentsPerTag))}
}

func (c *collection) indexKey(tag, n int) []byte { return c.key(index, tag*len(c.documents)+n) }

// stage writes the next version of a document, and its row of the index.
func (c *collection) stage(n int) {
	d := &c.documents[n]
	d.version, d.tag = d.version+1, c.IntN(len(c.tagged))
	c.tagged[d.tag]++
	c.Put(c.key(documents, n), c.value(n, d.version, documentSize), 0)
	c.Put(c.indexKey(d.tag, n), nil, 0)
}

func (c *collection) load(ctx context.Context) error {
	return c.loadEach(ctx, len(c.documents), c.stage)
}

// step changes a document or, as often, finds all that have a tag.
func (c *collection) step(ctx context.Context) error {
	if c.IntN(2) == 0 {
		return c.find(ctx, c.IntN(len(c.tagged)))
	}
	n := c.IntN(len(c.documents))
	old := c.documents[n]
	if err := c.expect(ctx, documents, n, old.version, documentSize); err != nil {
		return err
	}
	c.Delete(c.indexKey(old.tag, n))
	c.tagged[old.tag]--
	c.stage(n)
	return c.Commit(ctx)
}

func (c *collection) find(ctx context.Context, tag int) error {
	c.found = c.found[:0]
	err := c.Scan(ctx, c.indexKey(tag, 0), c.indexKey(tag+1, 0), func(key, _ []byte) bool {
		c.found = append(c.found, numberOf(key)%len(c.documents))
		return true
	})
	if err != nil {
		return err
	}
	if len(c.found) != c.tagged[tag] || slices.ContainsFunc(c.found, func(n int) bool { return c.documents[n].tag != tag }) {
		return c.wrong(index, tag, "lists %v, and not the %d documents with that tag", c.found, c.tagged[tag])
	}
	for _, n := range c.found {
		if err := c.expect(ctx, documents, n, c.documents[n].version, documentSize); err != nil {
			return err
		}
	}
	return nil
}

func (c *collection) audit(ctx context.Context) error {
	for tag := range c.tagged {
		if err := c.find(ctx, tag); err != nil {
			return err
		}
	}
	return nil
}
