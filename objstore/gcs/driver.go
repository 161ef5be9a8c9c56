package gcs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"gocloud.dev/blob/driver"
	"gocloud.dev/gcerrors"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/storage/v1"
)

// A bucket is a driver for gocloud.dev, with only what a store asks of one. The library's
// own driver needs cloud.google.com/go/storage, whose gRPC side adds over 20 MB to a
// program. This one sends the same requests as that package does over HTTP, through the same
// generated client: downloads go to the XML API, and the rest to the JSON API.
type bucket struct {
	*provider
	name string
}

// The library's driver, which release 0.1.0 used, escapes a slash that follows two dots.
var escape, unescape = strings.NewReplacer("../", "..__0x2f__"), strings.NewReplacer("..__0x2f__", "../")

// expose is the As function of gocloud.dev for one value.
func expose[T any](value T) func(any) bool {
	return func(target any) bool {
		p, ok := target.(*T)
		if ok {
			*p = value
		}
		return ok
	}
}

// Attributes exposes the object's generation, and says nothing else.
func (b bucket) Attributes(ctx context.Context, key string) (*driver.Attributes, error) {
	object, err := b.service.Objects.Get(b.name, escape.Replace(key)).Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	return &driver.Attributes{AsFunc: expose(generation(object.Generation))}, nil
}

func (b bucket) ListPaged(ctx context.Context, o *driver.ListOptions) (*driver.ListPage, error) {
	call := b.service.Objects.List(b.name).Prefix(escape.Replace(o.Prefix)).MaxResults(int64(o.PageSize))
	if len(o.PageToken) > 0 {
		call.PageToken(string(o.PageToken))
	}
	listed, err := call.Context(ctx).Do()
	if err != nil {
		return nil, err
	}
	page := &driver.ListPage{NextPageToken: []byte(listed.NextPageToken)}
	for _, object := range listed.Items {
		modified, err := time.Parse(time.RFC3339, object.Updated)
		if err != nil {
			return nil, fmt.Errorf("the time of a listed object: %w", err)
		}
		page.Objects = append(page.Objects, &driver.ListObject{Key: unescape.Replace(object.Name), Size: int64(object.Size), ModTime: modified})
	}
	return page, nil
}

func (b bucket) Delete(ctx context.Context, key string, _ *driver.DeleteOptions) error {
	return b.service.Objects.Delete(b.name, escape.Replace(key)).Context(ctx).Do()
}

// A download is the body of a reply. Its size is that of the body, even if that is a range.
type download struct {
	io.ReadCloser
	attributes driver.ReaderAttributes
	generation generation
}

func (d *download) Attributes() *driver.ReaderAttributes { return &d.attributes }
func (d *download) As(target any) bool                   { return expose(d.generation)(target) }

// NewRangeReader reads a whole object if length is negative, and otherwise at least one byte.
func (b bucket) NewRangeReader(ctx context.Context, key string, offset, length int64, _ *driver.ReaderOptions) (driver.Reader, error) {
	address := googleapi.ResolveRelative(b.service.BasePath, "/") + url.PathEscape(b.name) + "/" + url.PathEscape(escape.Replace(key))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if length >= 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	}
	reply, err := b.web.Do(request)
	if err != nil {
		return nil, err
	}
	d := &download{ReadCloser: reply.Body, attributes: driver.ReaderAttributes{Size: reply.ContentLength}}
	if err := cmp.Or(googleapi.CheckMediaResponse(reply), d.describe(reply.Header)); err != nil {
		reply.Body.Close()
		return nil, err
	}
	return d, nil
}

// describe takes the time and the generation from a reply that has them.
func (d *download) describe(header http.Header) (err error) {
	if text := header.Get("Last-Modified"); text != "" {
		if d.attributes.ModTime, err = http.ParseTime(text); err != nil {
			return err
		}
	}
	if text := header.Get("X-Goog-Generation"); text != "" {
		var n int64
		n, err = strconv.ParseInt(text, 10, 64)
		d.generation = generation(n)
	}
	return err
}

// An upload is one request, whose body comes through a pipe. The client may read a body after
// an early reply, and the pipe keeps it from the caller's memory by then.
type upload struct {
	*io.PipeWriter
	object *storage.Object // what is to be stored, and after Close what was
	match  *generation     // nil for any, and zero for none
	done   chan error
}

// NewTypedWriter exposes its *upload to BeforeWrite, which must be set.
func (b bucket) NewTypedWriter(ctx context.Context, key, contentType string, o *driver.WriterOptions) (driver.Writer, error) {
	body, pipe := io.Pipe()
	u := &upload{PipeWriter: pipe, done: make(chan error, 1)}
	u.object = &storage.Object{Bucket: b.name, Name: escape.Replace(key), ContentType: contentType, CacheControl: o.CacheControl}
	if err := o.BeforeWrite(expose(u)); err != nil {
		return nil, err
	}
	call := b.service.Objects.Insert(b.name, u.object).Name(u.object.Name).Media(body, googleapi.ChunkSize(0)).Context(ctx)
	if u.match != nil {
		call.IfGenerationMatch(int64(*u.match))
	}
	go func() {
		var err error
		u.object, err = call.Do()
		body.CloseWithError(err)
		u.done <- err
	}()
	return u, nil
}

// Close ends the body, and waits for the reply.
func (u *upload) Close() error {
	u.PipeWriter.Close()
	return <-u.done
}

// The store judges a failure by its reply, and has no use for the rest of a driver.

func (bucket) ErrorCode(error) gcerrors.ErrorCode { return gcerrors.Unknown }
func (bucket) ErrorAs(error, any) bool            { return false }
func (bucket) As(any) bool                        { return false }
func (bucket) Close() error                       { return nil }

func (bucket) Copy(context.Context, string, string, *driver.CopyOptions) error {
	return errors.ErrUnsupported
}

func (bucket) SignedURL(context.Context, string, *driver.SignedURLOptions) (string, error) {
	return "", errors.ErrUnsupported
}
