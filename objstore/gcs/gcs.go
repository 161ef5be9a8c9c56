// Package gcs keeps objects in Google Cloud Storage. Importing it registers URLs
// of the form
//
//	gs://bucket/prefix
//
// It uses Application Default Credentials, or none if STORAGE_EMULATOR_HOST is set.
package gcs

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"strconv"
	"time"

	"gocloud.dev/blob"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/cloud"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

func init() { objstore.Register("gs", Open) }

// rewriteGap is the limit that GCS sets on writes to one name.
const rewriteGap = time.Second

// Open returns the store at a gs:// URL. It sends no request to the bucket. Stores
// that are open at once, with the same settings, share their credentials and connections.
func Open(ctx context.Context, url string) (objstore.Store, error) {
	a, err := address.Parse(url)
	if err != nil {
		return nil, err
	}
	settings := remote.Environment("GOOGLE_").With(os.Getenv("STORAGE_EMULATOR_HOST")).WithFiles(os.Getenv("GOOGLE_APPLICATION_CREDENTIALS"))
	p, release, err := providers.Acquire(settings, func() (*provider, error) { return connect(context.WithoutCancel(ctx)) })
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", a, err)
	}
	return p.open(a, release), nil
}

func (p *provider) open(a address.Address, release func()) objstore.Store {
	return cloud.New(blob.NewBucket(bucket{p, a.Bucket}), p, release, a, rewriteGap)
}

// A generation numbers the writes to one name, and serves as an object's version.
type generation int64

func (g generation) version() objstore.Version {
	return objstore.Version(strconv.FormatInt(int64(g), 10))
}

// Open asks for the generation first, because the only API whose downloads can
// be conditional on it does not say when an object was modified.
func (*provider) Open(ctx context.Context, b *blob.Bucket, key string, unless objstore.Version) (*blob.Reader, objstore.Version, error) {
	var g generation
	if unless != "" {
		attrs, err := b.Attributes(ctx, key)
		if err != nil {
			return nil, "", err
		}
		if attrs.As(&g) && g.version() == unless {
			return nil, "", objstore.ErrNotModified
		}
	}
	r, err := b.NewReader(ctx, key, nil)
	if err != nil {
		return nil, "", err
	}
	r.As(&g)
	return r, g.version(), nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (*provider) Write(data []byte, cond objstore.Condition) (*blob.WriterOptions, func(*cloud.Reply) objstore.Version) {
	var u *upload
	before := func(as func(any) bool) error {
		as(&u)
		u.object.Crc32c = base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)))
		if cond.Absent {
			u.match = new(generation)
		} else if cond.Match != "" {
			n, err := strconv.ParseInt(string(cond.Match), 10, 64)
			if err != nil || n <= 0 {
				return objstore.ErrCondition
			}
			u.match = new(generation(n))
		}
		return nil
	}
	// Without no-store, the objects of a public bucket are served stale for an hour.
	options := &blob.WriterOptions{CacheControl: "no-store", BeforeWrite: before}
	return options, func(*cloud.Reply) objstore.Version { return generation(u.object.Generation).version() }
}

func (*provider) Kind(r *cloud.Reply) error {
	switch says := func(text string) bool { return bytes.Contains(r.Body, []byte(text)) }; {
	case says("<Code>NoSuchKey</Code>"), says(`"No such object`):
		return objstore.ErrNotExist
	case says("match calculated CRC32C"): // the upload was damaged on its way
		return objstore.ErrUnavailable
	}
	return nil
}
