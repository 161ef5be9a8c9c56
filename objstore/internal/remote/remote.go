// Package remote is what the stores that speak HTTP have in common.
package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

// Refusal returns the kind of error that a status stands for. A 404 is
// ErrInvalid: only a provider's own code can say that the object is what is missing.
func Refusal(status int) error {
	switch status {
	case http.StatusNotModified:
		return objstore.ErrNotModified
	case http.StatusPreconditionFailed:
		return objstore.ErrCondition
	case http.StatusRequestedRangeNotSatisfiable:
		return objstore.ErrShort
	case http.StatusUnauthorized, http.StatusForbidden:
		return objstore.ErrDenied
	case http.StatusInsufficientStorage:
		return objstore.ErrFull
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusMisdirectedRequest,
		http.StatusLocked, http.StatusTooEarly, http.StatusTooManyRequests:
		return objstore.ErrUnavailable
	}
	// A status that no standard names, such as 499, is how servers and proxies say
	// that they dropped a request.
	standard := http.StatusText(status) != ""
	if standard && status >= 300 && status < 500 || status == http.StatusNotImplemented {
		return objstore.ErrInvalid
	}
	return objstore.ErrUnavailable
}

// MayBeCredentials reports whether other credentials might mend a refusal.
func MayBeCredentials(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusUnauthorized || status == http.StatusForbidden
}

type answer struct{ error }

func (a answer) Unwrap() error { return a.error }

// Answer marks err as a server's own reply, which casts no doubt on any connection.
func Answer(err error) error { return answer{err} }

func isAnswer(err error) bool {
	_, ok := errors.AsType[answer](err)
	return ok
}

// Broken describes a request that got no whole reply. If the store has never
// been reached, a host or certificate that is wrong is not worth a retry.
func Broken(ctx context.Context, err error, reached bool) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	dns, _ := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	if !reached && (dns != nil && dns.IsNotFound || untrusted || plain) {
		return fmt.Errorf("%w endpoint: %s", objstore.ErrInvalid, err.Error())
	}
	// The cause is not wrapped: an io.EOF or a deadline in it is not the caller's.
	return fmt.Errorf("%w: %s", objstore.ErrUnavailable, err.Error())
}

// maxTrusted is the most that is allocated on the word of a header.
const maxTrusted = 256 << 20

// ReadAll returns a body of the given size, which is negative if unknown.
func ReadAll(ctx context.Context, body io.Reader, size int64) (data []byte, err error) {
	transfer.Announce(ctx, max(size, 0))
	if size < 0 || size > maxTrusted {
		data, err = io.ReadAll(body)
	} else {
		data = make([]byte, size)
		_, err = io.ReadFull(body, data)
	}
	return data, brokeOff(ctx, err)
}

// ReadRange fills dst from offset off. It goes by the bytes that the reply says
// it holds: a server that ignores Range sends the whole object.
func ReadRange(ctx context.Context, reply *http.Response, body io.Reader, dst []byte, off int64) error {
	first, size := int64(0), reply.ContentLength
	if reply.StatusCode != http.StatusOK {
		header := reply.Header.Get("Content-Range")
		from, rest, _ := strings.Cut(strings.TrimPrefix(header, "bytes "), "-")
		_, total, _ := strings.Cut(rest, "/")
		var err error
		if size, err = strconv.ParseInt(total, 10, 64); err != nil {
			size = -1
		}
		if first, err = strconv.ParseInt(from, 10, 64); err != nil || first > off {
			return fmt.Errorf("%w: asked for bytes from %d and got range %q", objstore.ErrUnavailable, off, header)
		}
	}
	if size >= 0 && size < off+int64(len(dst)) {
		return objstore.ErrShort
	}
	_, err := io.CopyN(io.Discard, body, off-first)
	if err == nil {
		_, err = io.ReadFull(body, dst)
	}
	return brokeOff(ctx, err)
}

func brokeOff(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return Broken(ctx, fmt.Errorf("the reply broke off: %w", err), true)
}

// Date returns the time of a reply, by our clock if the server did not say.
func Date(reply http.Header) time.Time {
	if t, err := http.ParseTime(reply.Get("Date")); err == nil {
		return t
	}
	return time.Now()
}
