package serve

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// plain serves /kv/KEY, whose body is the value.
func (s *service) plain(w http.ResponseWriter, r *http.Request, key []byte) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	ttl := query["ttl"]
	if r.Method == http.MethodPut {
		query.Del("ttl")
	}
	if err != nil || len(query) > 0 || r.URL.ForceQuery {
		return invalid("the only parameter is the ttl of a PUT; write a question mark in a key as %%3F")
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		return s.plainGet(w, r, key)
	case http.MethodDelete:
		return s.plainWrite(w, r, key, &api.Change{Op: &api.Change_Delete{Delete: key}})
	case http.MethodPut:
		entry := &api.Entry{Key: key}
		if ttl != nil {
			lifetime, err := time.ParseDuration(ttl[0])
			if err != nil {
				return invalid("ttl must be a duration such as 90s or 24h")
			}
			entry.Expiry = &api.Entry_Ttl{Ttl: durationpb.New(lifetime)}
		}
		if entry.Value, err = readBody(r); err != nil {
			return err
		}
		return s.plainWrite(w, r, key, &api.Change{Op: &api.Change_Put{Put: entry}})
	}
	w.Header().Set("Allow", "GET, HEAD, PUT, DELETE")
	return errMethod
}

func readBody(r *http.Request) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	_, err := body.ReadFrom(r.Body)
	if refusal, ok := errors.AsType[*connect.Error](err); ok {
		return nil, refusal.Unwrap()
	} else if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, invalid("its body broke off")
	}
	return body.Bytes(), err
}

func (s *service) plainGet(w http.ResponseWriter, r *http.Request, key []byte) error {
	row, err := s.Get(r.Context(), &api.GetRequest{Key: key})
	if err != nil {
		return err
	} else if !row.Found {
		http.Error(w, "no such key", http.StatusNotFound)
		return nil
	}
	// Somebody else may have stored the value, so no browser may show it or run it.
	h := w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Disposition", "attachment")
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	h.Set("Content-Length", strconv.Itoa(len(row.Value)))
	_, _ = w.Write(row.Value) // it fails only if the client has gone
	return nil
}

func (s *service) plainWrite(w http.ResponseWriter, r *http.Request, key []byte, change *api.Change) error {
	// To ignore one of these would write something other than what was meant.
	for _, name := range []string{"If-Match", "If-Unmodified-Since", "Content-Range", "Content-Encoding"} {
		if r.Header[name] != nil {
			return invalid("%s is not supported", name)
		}
	}
	write := &api.WriteRequest{Changes: []*api.Change{change}, RequestId: r.Header.Get("Idempotency-Key")}
	if test := r.Header.Get("If-None-Match"); cmp.Or(test, "*") != "*" {
		return invalid("If-None-Match may only be *")
	} else if test != "" {
		write.Conditions = []*api.Condition{{Key: key, Test: &api.Condition_Absent{Absent: true}}}
	}
	reply, err := s.Write(r.Context(), write)
	if err != nil {
		return err
	}
	w.Header().Set("Slatekv-Seq", fmt.Sprint(reply.Seq))
	w.WriteHeader(http.StatusNoContent)
	return nil
}
