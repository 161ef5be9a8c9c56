package harness

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/slatekv/slatekv/objstore"
)

// Sizes returns the size of each stored object of a kind.
func (w *World) Sizes(kind string) map[string]int64 {
	w.Helper()
	sizes := map[string]int64{}
	for attrs, err := range objstore.NewClient(w.Store, objstore.ClientOptions{}).ListAll(context.WithoutCancel(w.Ctx), w.prefix) {
		w.OK(err)
		if strings.Contains(attrs.Name, kind) {
			sizes[attrs.Name] = attrs.Size
		}
	}
	return sizes
}

// Objects returns the sorted names of the stored objects of a kind.
func (w *World) Objects(kind string) []string {
	w.Helper()
	return slices.Sorted(maps.Keys(w.Sizes(kind)))
}

// Stored returns the bytes in the objects of a kind.
func (w *World) Stored(kind string) (bytes int64) {
	w.Helper()
	for _, size := range w.Sizes(kind) {
		bytes += size
	}
	return bytes
}

// Contents returns every stored object.
func (w *World) Contents() map[string]string {
	w.Helper()
	all := map[string]string{}
	for _, name := range w.Objects(Anything) {
		all[name] = string(w.Read(name))
	}
	return all
}

// Copied returns a world whose store holds the given objects.
func (w *World) Copied(contents map[string]string) *World {
	w.Helper()
	twin := w.Elsewhere()
	for name, data := range contents {
		twin.Overwrite(name, []byte(data))
	}
	return twin
}

// Read returns an object.
func (w *World) Read(name string) []byte {
	w.Helper()
	object, err := w.Store.Get(w.Ctx, name, "")
	w.OK(err)
	return object.Data
}

// Overwrite stores an object behind the database's back.
func (w *World) Overwrite(name string, data []byte) {
	w.Helper()
	w.OK(Failure(w.Store.Put(w.Ctx, name, data, objstore.Condition{})))
}

// Remove deletes objects behind the database's back.
func (w *World) Remove(names ...string) {
	w.Helper()
	w.OK(objstore.NewClient(w.Store, objstore.ClientOptions{}).Delete(context.WithoutCancel(w.Ctx), names))
}

// Flip inverts one byte of an object.
func (w *World) Flip(name string, at int) {
	w.Helper()
	data := w.Read(name)
	data[at] ^= 0xff
	w.Overwrite(name, data)
}

// Damage flips a byte a third of the way into an object. A second call mends it.
func (w *World) Damage(name string) {
	w.Helper()
	w.Flip(name, len(w.Read(name))/3)
}
