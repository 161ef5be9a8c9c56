package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/db"
)

const (
	maxValue       = 1 << 20
	requestTimeout = 30 * time.Second
	// seqHeader carries a write's number, which a read passes back as ?after=.
	seqHeader = "Slatekv-Seq"
)

var errReplica = errors.New("this is a replica; write to the primary, or POST /promote")

// A server is a primary if it has a writer, and otherwise a replica.
type server struct {
	reads     db.Handle  // as it was opened: a reader goes on working once promoted
	replica   *db.Reader // nil if it was opened as the primary
	writer    atomic.Pointer[db.DB]
	promoting atomic.Bool
}

func open(ctx context.Context, url string, replica bool) (s *server, err error) {
	s = new(server)
	if replica {
		s.replica, err = db.OpenReader(ctx, url, nil)
		s.reads = s.replica
		return s, err
	}
	d, err := db.Open(ctx, url, nil)
	s.reads = d
	s.writer.Store(d)
	return s, err
}

func (s *server) close(ctx context.Context) error {
	if d := s.writer.Load(); d != nil {
		return d.Close(ctx)
	}
	return s.reads.Close(ctx)
}

func (s *server) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /kv/{key...}", endpoint(s.get))
	mux.Handle("PUT /kv/{key...}", endpoint(s.put))
	mux.Handle("DELETE /kv/{key...}", endpoint(s.delete))
	mux.Handle("POST /promote", endpoint(s.promote))
	return http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, maxValue))
}

func (s *server) get(w http.ResponseWriter, r *http.Request) error {
	if after := r.URL.Query().Get("after"); after != "" {
		seq, err := strconv.ParseUint(after, 10, 64)
		if err != nil {
			return fmt.Errorf("%w request: after must be a number from a %s header", db.ErrInvalid, seqHeader)
		}
		if err := s.reads.WaitDurable(r.Context(), db.Seq(seq)); err != nil {
			return err
		}
	}
	value, err := s.reads.Get(r.Context(), []byte(r.PathValue("key")))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(value) // it fails only if the client has gone
	return nil
}

func (s *server) put(w http.ResponseWriter, r *http.Request) error {
	value, err := io.ReadAll(r.Body)
	if err != nil {
		return fmt.Errorf("%w body: %w", db.ErrInvalid, err)
	}
	var b db.Batch
	b.Put([]byte(r.PathValue("key")), value)
	return s.write(w, r, &b)
}

func (s *server) delete(w http.ResponseWriter, r *http.Request) error {
	var b db.Batch
	b.Delete([]byte(r.PathValue("key")))
	return s.write(w, r, &b)
}

func (s *server) write(w http.ResponseWriter, r *http.Request, b *db.Batch) error {
	d := s.writer.Load()
	if d == nil {
		return errReplica
	}
	seq, err := d.Write(r.Context(), b, nil)
	if unknown, ok := errors.AsType[*db.OutcomeUnknownError](err); ok {
		seq = unknown.Seq // a read with ?after= tells the client what became of it
	}
	if seq != 0 {
		w.Header().Set(seqHeader, strconv.FormatUint(uint64(seq), 10))
	}
	return err
}

// promote fences the primary, alive or dead, and keeps every write that it acknowledged.
func (s *server) promote(_ http.ResponseWriter, r *http.Request) error {
	if !s.promoting.CompareAndSwap(false, true) {
		return fmt.Errorf("%w: a promotion is under way", db.ErrConflict)
	}
	defer s.promoting.Store(false)
	if d := s.writer.Load(); d != nil {
		return d.Sync(r.Context()) // succeeds if this is still the primary
	}
	d, err := s.replica.Promote(r.Context(), nil)
	s.writer.Store(d)
	return err
}

// An endpoint is a handler that has a deadline, and whose error becomes the response.
type endpoint func(http.ResponseWriter, *http.Request) error

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	err := e(w, r.WithContext(ctx))
	if err == nil {
		return
	}
	code, text := status(err), err.Error()
	if code >= http.StatusInternalServerError {
		slog.Error("request failed", "method", r.Method, "error", err)
		text = http.StatusText(code) // the error may name the bucket
	}
	http.Error(w, text, code)
}

func status(err error) int {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, db.ErrOutcomeUnknown), errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	case errors.Is(err, db.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, db.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, db.ErrLost), errors.Is(err, db.ErrExpired):
		return http.StatusGone
	case errors.Is(err, errReplica), errors.Is(err, db.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, db.ErrFenced), errors.Is(err, db.ErrUnavailable), errors.Is(err, db.ErrClosed):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
