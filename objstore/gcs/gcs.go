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
	"fmt"
	"hash/crc32"
	"os"
	"strconv"
	"time"

	"cloud.google.com/go/storage"
	"gocloud.dev/blob"
	"gocloud.dev/blob/gcsblob"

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
	return p.open(ctx, a, release)
}

func (p *provider) open(ctx context.Context, a address.Address, release func()) (objstore.Store, error) {
	bucket, err := gcsblob.OpenBucket(ctx, nil, a.Bucket, &gcsblob.Options{Client: p.client})
	if err != nil {
		release()
		return nil, fmt.Errorf("open %s: %w bucket: %w", a, objstore.ErrInvalid, err)
	}
	return cloud.New(bucket, p, release, a, rewriteGap), nil
}

// version uses an object's generation as its version.
func version(generation int64) objstore.Version {
	return objstore.Version(strconv.FormatInt(generation, 10))
}

// Open asks for the generation first, because the only API whose downloads can
// be conditional on it does not say when an object was modified.
func (*provider) Open(ctx context.Context, b *blob.Bucket, key string, unless objstore.Version) (*blob.Reader, objstore.Version, error) {
	if unless != "" {
		attrs, err := b.Attributes(ctx, key)
		if err != nil {
			return nil, "", err
		}
		if raw := new(storage.ObjectAttrs); attrs.As(raw) && version(raw.Generation) == unless {
			return nil, "", objstore.ErrNotModified
		}
	}
	r, err := b.NewReader(ctx, key, nil)
	if err != nil {
		return nil, "", err
	}
	var raw *storage.Reader
	r.As(&raw)
	return r, version(raw.Attrs.Generation), nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (*provider) Write(data []byte, cond objstore.Condition) (*blob.WriterOptions, func(*cloud.Reply) objstore.Version) {
	var w *storage.Writer
	before := func(as func(any) bool) error {
		if cond.Match != "" {
			generation, err := strconv.ParseInt(string(cond.Match), 10, 64)
			if err != nil || generation <= 0 {
				return objstore.ErrCondition
			}
			var object **storage.ObjectHandle
			as(&object)
			*object = (*object).If(storage.Conditions{GenerationMatch: generation})
		}
		as(&w)
		w.ChunkSize = 0
		w.CRC32C, w.SendCRC32C = crc32.Checksum(data, castagnoli), true
		return nil
	}
	// Without no-store, the objects of a public bucket are served stale for an hour.
	options := &blob.WriterOptions{IfNotExist: cond.Absent, CacheControl: "no-store", BeforeWrite: before}
	return options, func(*cloud.Reply) objstore.Version { return version(w.Attrs().Generation) }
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
