// Package cloud makes a store of a gocloud.dev bucket. Each provider adds what
// that library cannot express: versions, conditions and the meaning of a refusal.
package cloud

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"gocloud.dev/blob"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/address"
	"github.com/slatekv/slatekv/objstore/internal/remote"
)

// A Provider is the part of a store that differs between clouds.
type Provider interface {
	// Open starts to read an object, and returns its version. It may return
	// ErrNotModified, or be answered with a 304, if that is unless.
	Open(ctx context.Context, b *blob.Bucket, key string, unless objstore.Version) (*blob.Reader, objstore.Version, error)
	// Write returns the options that send data in one request under cond, and a
	// function that gives the new version once they have succeeded.
	Write(data []byte, cond objstore.Condition) (*blob.WriterOptions, func(*Reply) objstore.Version)
	// Kind returns the error that a refusal stands for, or nil to go by its status.
	// It returns ErrNotExist only if the reply rules out a missing bucket.
	Kind(*Reply) error
	// Refused gets fresh credentials ready for a retry.
	Refused()
}

type store struct {
	bucket   *blob.Bucket
	provider Provider
	release  func()
	address  address.Address
	gap      time.Duration
	reached  atomic.Bool // some request has had a reply
}

// New returns the store at a in b, whose requests must go through a [Transport],
// unretried. Closing it calls release.
func New(b *blob.Bucket, p Provider, release func(), a address.Address, rewriteGap time.Duration) objstore.Store {
	return &store{bucket: b, provider: p, release: release, address: a, gap: rewriteGap}
}

func (s *store) key(name string) string { return s.address.Prefix + name }

func (s *store) Get(ctx context.Context, name string, unless objstore.Version) (objstore.Object, error) {
	if err := address.CheckName(name); err != nil {
		return objstore.Object{}, err
	}
	var o objstore.Object
	var r *blob.Reader
	reply, err := s.onObject(ctx, func(ctx context.Context) (err error) {
		r, o.Version, err = s.provider.Open(ctx, s.bucket, s.key(name), unless)
		return err
	})
	if errors.Is(err, objstore.ErrNotModified) {
		return objstore.Object{Now: remote.Date(reply.Header)}, err
	} else if err != nil {
		return objstore.Object{}, err
	}
	defer r.Close()
	o.Modified, o.Now = r.ModTime(), remote.Date(reply.Header)
	if o.Data, err = remote.ReadAll(ctx, r, r.Size()); err != nil {
		return objstore.Object{}, err
	}
	return o, nil
}

func (s *store) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	if err := cmp.Or(ctx.Err(), address.CheckRange(name, off, len(dst))); err != nil || len(dst) == 0 {
		return err
	}
	var r *blob.Reader
	reply, err := s.onObject(ctx, func(ctx context.Context) (err error) {
		r, err = s.bucket.NewRangeReader(ctx, s.key(name), off, int64(len(dst)), nil)
		return err
	})
	if err != nil {
		return err
	}
	defer r.Close()
	return remote.ReadRange(ctx, &http.Response{StatusCode: reply.Status, Header: reply.Header, ContentLength: r.Size()}, r, dst, off)
}

func (s *store) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	if err := address.CheckPut(name, cond.Absent, cond.Match != ""); err != nil {
		return "", err
	}
	options, version := s.provider.Write(data, cond)
	options.ContentType = "application/octet-stream"
	reply, err := s.onObject(ctx, func(ctx context.Context) error {
		return s.bucket.Upload(ctx, s.key(name), bytes.NewReader(data), options)
	})
	if errors.Is(err, objstore.ErrNotExist) && cond.Match != "" {
		return "", objstore.ErrCondition
	} else if err != nil {
		return "", err
	}
	return version(reply), nil
}

func (s *store) Delete(ctx context.Context, names []string) error {
	if err := address.CheckNames(names, objstore.MaxDelete); err != nil {
		return err
	}
	for _, name := range names {
		_, err := s.onObject(ctx, func(ctx context.Context) error { return s.bucket.Delete(ctx, s.key(name)) })
		if err != nil && !errors.Is(err, objstore.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s *store) List(ctx context.Context, prefix string, token objstore.PageToken) (objstore.Page, error) {
	if err := address.CheckPrefix(prefix); err != nil {
		return objstore.Page{}, err
	}
	return s.list(ctx, prefix, token, 1000)
}

func (s *store) list(ctx context.Context, prefix string, token objstore.PageToken, size int) (page objstore.Page, err error) {
	from := blob.FirstPageToken
	if token != "" {
		from = []byte(token)
	}
	_, err = s.call(ctx, func(ctx context.Context) error {
		objects, next, err := s.bucket.ListPage(ctx, from, size, &blob.ListOptions{Prefix: s.key(prefix)})
		for _, o := range objects {
			if name, ok := strings.CutPrefix(o.Key, s.address.Prefix); ok && address.CheckName(name) == nil {
				page.Objects = append(page.Objects, objstore.Attrs{Name: name, Size: o.Size, Modified: o.ModTime})
			}
		}
		page.Next = objstore.PageToken(next)
		return err
	})
	return page, err
}

func (s *store) Traits() objstore.Traits {
	return objstore.Traits{URL: s.address.String(), RewriteGap: s.gap, DeletesSingly: true}
}

func (s *store) Close() error {
	_ = s.bucket.Close() // fails only the second time
	s.release()
	return nil
}

// onObject is a call in which a bare 404 means no such object, if the bucket can be listed.
func (s *store) onObject(ctx context.Context, f func(context.Context) error) (*Reply, error) {
	reply, err := s.call(ctx, f)
	if errors.Is(err, objstore.ErrInvalid) && reply != nil && reply.Status == http.StatusNotFound {
		_, err = s.list(ctx, "", "", 1)
		return reply, cmp.Or(err, objstore.ErrNotExist)
	}
	return reply, err
}

// call runs f, and judges any failure by the reply to its last request.
func (s *store) call(ctx context.Context, f func(context.Context) error) (reply *Reply, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	defer func() {
		if p := recover(); p != nil { // the drivers assume headers that another server may not send
			err = fmt.Errorf("%w endpoint: its reply lacks what %s:// needs: %v", objstore.ErrInvalid, s.address.Scheme, p)
		}
	}()
	watched, end := watch(ctx)
	err = f(watched)
	if reply = end(); reply != nil && reply.err == nil {
		s.reached.Store(true)
	}
	switch {
	case err == nil, errors.Is(err, objstore.ErrNotModified), errors.Is(err, objstore.ErrCondition):
		return reply, err
	case reply == nil && ctx.Err() == nil && !s.reached.Load():
		return nil, remote.Answer(fmt.Errorf("%w: no credentials: %w", objstore.ErrDenied, redact(err)))
	case reply != nil && reply.err != nil:
		return reply, remote.Broken(ctx, reply.err, s.reached.Load())
	case reply == nil, reply.Status < 300:
		return reply, remote.Broken(ctx, redact(err), true)
	}
	if remote.MayBeCredentials(reply.Status) {
		s.provider.Refused()
	}
	switch kind := cmp.Or(s.provider.Kind(reply), remote.Refusal(reply.Status)); {
	case errors.Is(kind, objstore.ErrNotExist), errors.Is(kind, objstore.ErrNotModified), errors.Is(kind, objstore.ErrCondition):
		return reply, kind
	case reply.Status == http.StatusNotFound:
		return reply, remote.Answer(fmt.Errorf("%w bucket: %q does not exist; create it, or check the name", objstore.ErrInvalid, s.address.Bucket))
	default:
		return reply, remote.Answer(fmt.Errorf("%w: HTTP %d: %w", kind, reply.Status, redact(err)))
	}
}

// query matches the part of a URL in which a shared access signature travels.
var query = regexp.MustCompile(`\?[^\s"]*`)

// redact returns err's text on one line, without credentials.
func redact(err error) error {
	text := strings.Join(strings.Fields(query.ReplaceAllString(err.Error(), "")), " ")
	text, _, _ = strings.Cut(text, "<AuthenticationErrorDetail>") // quotes the signature
	return errors.New(text)
}
