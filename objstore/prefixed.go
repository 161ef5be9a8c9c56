package objstore

import (
	"context"
	"strings"
)

// A prefixed store is the part of another below a prefix. It never closes the other.
type prefixed struct {
	whole  Store
	prefix string
	traits Traits
}

func withPrefix(whole Store, prefix, url string) Store {
	traits := whole.Traits()
	traits.Appends = CanAppend(whole)
	if prefix != "" {
		traits.URL = url
	}
	return &prefixed{whole, prefix, traits}
}

func (b *prefixed) Get(ctx context.Context, name string, unless Version) (Object, error) {
	return b.whole.Get(ctx, b.prefix+name, unless)
}

func (b *prefixed) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	return b.whole.ReadAt(ctx, b.prefix+name, dst, off)
}

func (b *prefixed) Put(ctx context.Context, name string, data []byte, cond Condition) (Version, error) {
	return b.whole.Put(ctx, b.prefix+name, data, cond)
}

func (b *prefixed) Delete(ctx context.Context, names []string) error {
	full := make([]string, len(names))
	for i, name := range names {
		full[i] = b.prefix + name
	}
	return b.whole.Delete(ctx, full)
}

func (b *prefixed) List(ctx context.Context, prefix string, token PageToken) (Page, error) {
	page, err := b.whole.List(ctx, b.prefix+prefix, token)
	for i := range page.Objects {
		page.Objects[i].Name = strings.TrimPrefix(page.Objects[i].Name, b.prefix)
	}
	return page, err
}

func (b *prefixed) Append(ctx context.Context, name string, data []byte, off int64) error {
	return Append(ctx, b.whole, b.prefix+name, data, off)
}

func (b *prefixed) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	return Tail(ctx, b.whole, b.prefix+name, off)
}

func (b *prefixed) Occupy(name string) (func(), error) { return Occupy(b.whole, b.prefix+name) }
func (b *prefixed) Vacant(name string) bool            { return Vacant(b.whole, b.prefix+name) }
func (b *prefixed) Room() (int64, bool)                { return Room(b.whole) }
func (b *prefixed) Traits() Traits                     { return b.traits }
func (b *prefixed) Close() error                       { return nil }
