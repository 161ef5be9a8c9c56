package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/net/netutil"

	"github.com/slatekv/slatekv/db"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// drainTime is how long a server that is stopping waits for the calls that are under way.
const drainTime = 15 * time.Second

// Options configure a [Server].
type Options struct {
	Name   string // of the database, in metrics
	Access *Access
	Logger *slog.Logger
	// MaxRequest limits a request's bytes. The memory of all requests follows from it.
	MaxRequest int64
	// DrainDelay is how long the server goes on, unready, after it is told to stop.
	DrainDelay time.Duration
	// LocalReads is the node's. For that long it is ready without a writer.
	LocalReads time.Duration
}

// A Server answers for one database.
type Server struct {
	options   Options
	service   service
	stopFeeds context.CancelFunc
	draining  atomic.Bool

	calls, streams, memory quota

	rpc, metrics http.Handler
	rpcErrors    *connect.ErrorWriter
}

// New returns a server of d, which the caller closes after Serve has returned.
func New(d *db.DB, o Options) *Server {
	o.MaxRequest = cmp.Or(o.MaxRequest, DefaultMaxRequest)
	s := &Server{options: o, service: service{db: d, maxReply: o.MaxRequest}, rpcErrors: connect.NewErrorWriter()}
	s.service.stopping, s.stopFeeds = context.WithCancel(context.Background())
	s.calls.limit, s.streams.limit, s.memory.limit = maxCalls, maxStreams, sharedRequests*o.MaxRequest
	_, s.rpc = api.NewKVHandler(&s.service,
		connect.WithInterceptors(coder{o.Logger}),
		connect.WithCodec(binaryCodec{}), connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		// A compressed request would hold more than was counted, and replies are faster without.
		connect.WithCompression("gzip", nil, nil))
	s.metrics = s.newMetrics()
	return s
}

// Serve answers requests until ctx ends or the database fails, and then drains.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	web := &http.Server{
		Handler: s, TLSConfig: s.options.Access.tls, Protocols: new(http.Protocols), MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: callTime, WriteTimeout: callTime + replyTime, IdleTimeout: 2 * time.Minute,
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: maxCalls / 4, SendPingTimeout: callTime, WriteByteTimeout: callTime},
		ErrorLog: slog.NewLogLogger(s.options.Logger.Handler(), slog.LevelWarn),
	}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetHTTP2(true)
	web.Protocols.SetUnencryptedHTTP2(web.TLSConfig == nil)
	defer web.Close()

	listener = netutil.LimitListener(listener, maxConnections)
	failed := make(chan error, 1)
	go func() {
		if s.options.Access.tls != nil {
			failed <- web.ServeTLS(listener, "", "")
		} else {
			failed <- web.Serve(listener)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-s.service.db.Done():
	case <-ctx.Done():
		s.options.Logger.Info("draining")
		s.draining.Store(true)
		time.Sleep(s.options.DrainDelay)
	}
	s.stopFeeds()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	if err := web.Shutdown(ctx); err != nil {
		s.options.Logger.Warn("cutting off the calls that have not finished", "calls", s.calls.used.Load())
	}
	<-failed
	return s.service.db.Err()
}

// ServeHTTP routes by hand, because http.ServeMux would clean the dots and slashes out of keys.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	if s.draining.Load() {
		w.Header().Set("Connection", "close") // HTTP/2 turns this into a GOAWAY
	}
	if r.URL.Path == "/healthz" || r.URL.Path == "/readyz" {
		s.probe(w, r)
		return
	}
	err := s.options.Access.admit(r)
	switch {
	case err != nil:
		w.Header().Set("Connection", "close") // or a client that is refused would keep its connection
	case r.URL.Path == "/metrics":
		s.metrics.ServeHTTP(w, r)
	default:
		err = s.call(w, r)
	}
	if err != nil {
		s.refuse(w, r, err)
	}
}

func isRPC(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/"+api.KVName+"/") }

// call runs a request within the limits.
func (s *Server) call(w http.ResponseWriter, r *http.Request) error {
	if !s.calls.take(1, 0) {
		return fmt.Errorf("%w: it is running %d calls", errBusy, maxCalls)
	}
	defer s.calls.release(1)
	if r.URL.Path == api.KVFeedProcedure || r.URL.Path == api.KVTransactProcedure {
		if !s.streams.take(1, 0) {
			return fmt.Errorf("%w: it is running %d transactions and feeds", errBusy, maxStreams)
		}
		defer s.streams.release(1)
	}

	c := &call{ReadCloser: r.Body, reply: w, memory: &s.memory, most: s.options.MaxRequest}
	defer c.keep(0)
	if err := c.expect(r.ContentLength); err != nil {
		return err
	}
	ctx := context.WithValue(r.Context(), callKey{}, c)
	if r.URL.Path != api.KVFeedProcedure {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTime)
		defer cancel()
	}
	r = r.WithContext(ctx)
	r.Body = c

	if key, ok := strings.CutPrefix(r.URL.Path, "/kv/"); ok {
		return s.service.plain(w, r, []byte(key))
	} else if !isRPC(r) {
		return fmt.Errorf("%w; there are /kv/KEY, /%s/METHOD, /metrics, /healthz and /readyz", errNoRoute, api.KVName)
	} else if !s.rpcErrors.IsSupported(r) || r.Header.Get("Content-Type") == "application/x-www-form-urlencoded" {
		return invalid("send a POST with gRPC, or with the header \"Content-Type: application/json\"")
	} else if cmp.Or(r.Header.Get("Grpc-Encoding"), "identity") != "identity" {
		return errCompressed // Connect's own refusal has a header that gRPC for C cannot parse
	}
	s.rpc.ServeHTTP(w, r)
	return nil
}

// refuse sends an error in the client's protocol.
func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	if errors.Is(err, errUnauthenticated) {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	withCode := coder{s.options.Logger}.code(err)
	if isRPC(r) {
		_ = s.rpcErrors.Write(w, r, withCode) // it fails only if the client has gone
		return
	}
	http.Error(w, err.Error(), outcomeOf(err).status)
}
