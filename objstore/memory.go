package objstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/cespare/xxhash/v2"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

// privateName starts the names that NewMemory makes up.
const privateName = "private~"

// memories finds stores by name. A private one that is dropped without Close is
// still collected.
var memories = struct {
	sync.Mutex
	named   map[string]*memory
	private map[string]weak.Pointer[memory]
}{named: map[string]*memory{}, private: map[string]weak.Pointer[memory]{}}

type memory struct {
	name    string
	mu      sync.RWMutex
	objects map[string]Object // whose Data is never written again
}

// NewMemory returns an empty store in memory. Within this process, its URL opens
// it again until it is closed.
func NewMemory() Store {
	m := &memory{name: privateName + strings.ToLower(rand.Text()), objects: map[string]Object{}}
	memories.Lock()
	defer memories.Unlock()
	memories.private[m.name] = weak.Make(m)
	runtime.AddCleanup(m, forgetMemory, m.name)
	return m
}

func forgetMemory(name string) {
	memories.Lock()
	defer memories.Unlock()
	delete(memories.private, name)
}

func openMemory(_ context.Context, url string) (Store, error) {
	if strings.EqualFold(url, "mem://") {
		return NewMemory(), nil
	}
	a, err := address.Parse(url)
	if err != nil {
		return nil, err
	}
	memories.Lock()
	defer memories.Unlock()
	m := cmp.Or(memories.named[a.Bucket], memories.private[a.Bucket].Value())
	if m == nil {
		if strings.HasPrefix(a.Bucket, privateName) {
			return nil, fmt.Errorf("%w store URL: %s is closed, or belongs to another process", ErrInvalid, a)
		}
		m = &memory{name: a.Bucket, objects: map[string]Object{}}
		memories.named[a.Bucket] = m
	}
	return withPrefix(m, a.Prefix, a.String()), nil
}

// versionOf derives a version from content, as S3 does.
func versionOf(data []byte) Version {
	return Version(fmt.Sprintf("%016x-%x", xxhash.Sum64(data), len(data)))
}

// reply answers a Get of o.
func reply(o Object, unless Version) (Object, error) {
	o.Now = time.Now()
	if o.Version == unless {
		return Object{Now: o.Now}, ErrNotModified
	}
	return o, nil
}

func (m *memory) find(name string) (Object, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	o, ok := m.objects[name]
	if !ok {
		return Object{}, ErrNotExist
	}
	return o, nil
}

func (m *memory) Get(ctx context.Context, name string, unless Version) (Object, error) {
	if err := cmp.Or(ctx.Err(), address.CheckName(name)); err != nil {
		return Object{}, err
	}
	o, err := m.find(name)
	if err != nil {
		return Object{}, err
	}
	o, err = reply(o, unless)
	o.Data = bytes.Clone(o.Data)
	return o, err
}

func (m *memory) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	o, err := m.find(name)
	if err != nil || off < 0 {
		return cmp.Or(address.CheckRange(name, off, len(dst)), err)
	}
	if off > int64(len(o.Data)-len(dst)) {
		return ErrShort
	}
	copy(dst, o.Data[off:])
	return nil
}

func (m *memory) Put(ctx context.Context, name string, data []byte, cond Condition) (Version, error) {
	if err := cmp.Or(ctx.Err(), address.CheckPut(name, cond.Absent, cond.Match != "")); err != nil {
		return "", err
	}
	o := Object{Data: bytes.Clone(data), Version: versionOf(data), Modified: time.Now()}
	m.mu.Lock()
	defer m.mu.Unlock()
	if old, exists := m.objects[name]; cond.Absent && exists || cond.Match != "" && cond.Match != old.Version {
		return "", ErrCondition
	}
	m.objects[name] = o
	return o.Version, nil
}

func (m *memory) Delete(ctx context.Context, names []string) error {
	if err := cmp.Or(ctx.Err(), address.CheckNames(names, MaxDelete)); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		delete(m.objects, name)
	}
	return nil
}

// List returns everything in one page, sorted so that a seeded test repeats.
func (m *memory) List(ctx context.Context, prefix string, _ PageToken) (Page, error) {
	if err := cmp.Or(ctx.Err(), address.CheckPrefix(prefix)); err != nil {
		return Page{}, err
	}
	var found []Attrs
	m.mu.RLock()
	for name, o := range m.objects {
		if strings.HasPrefix(name, prefix) {
			found = append(found, Attrs{name, int64(len(o.Data)), o.Modified})
		}
	}
	m.mu.RUnlock()
	slices.SortFunc(found, func(a, b Attrs) int { return strings.Compare(a.Name, b.Name) })
	return Page{Objects: found}, nil
}

func (m *memory) Traits() Traits { return Traits{URL: "mem://" + m.name, Local: true} }

func (m *memory) Close() error {
	forgetMemory(m.name)
	return nil
}
