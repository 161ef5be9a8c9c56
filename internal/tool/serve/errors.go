package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"

	"connectrpc.com/connect"

	"github.com/slatekv/slatekv/db"
)

var (
	errUnauthenticated = errors.New("not authenticated")
	errForbidden       = errors.New("forbidden")
	errNoRoute         = errors.New("no such path")
	errMethod          = errors.New("use GET, HEAD, PUT or DELETE")
	errCompressed      = errors.New("send requests without compression")
	errTooLarge        = errors.New("too large")
	errBusy            = errors.New("the node is busy; try again")
	errDraining        = errors.New("the node is stopping; go on with another")
	errCondition       = errors.New("nothing was written")
	errReused          = errors.New("the request id was used for a different request; make a new one for each write")
)

// An outcome is how clients are told of one kind of error.
type outcome struct {
	err    error
	code   connect.Code
	status int // on the plain routes
}

// outcomes are tried in order. An unknown outcome also matches its cause, so it comes first.
var outcomes = []outcome{
	{db.ErrOutcomeUnknown, connect.CodeUnknown, http.StatusGatewayTimeout},
	{errUnauthenticated, connect.CodeUnauthenticated, http.StatusUnauthorized},
	{errForbidden, connect.CodePermissionDenied, http.StatusForbidden},
	{errNoRoute, connect.CodeUnimplemented, http.StatusNotFound},
	{errMethod, connect.CodeUnimplemented, http.StatusMethodNotAllowed},
	{errCompressed, connect.CodeUnimplemented, http.StatusUnsupportedMediaType},
	{errTooLarge, connect.CodeResourceExhausted, http.StatusRequestEntityTooLarge},
	{errBusy, connect.CodeUnavailable, http.StatusServiceUnavailable},
	{errDraining, connect.CodeUnavailable, http.StatusServiceUnavailable},
	{errCondition, connect.CodeFailedPrecondition, http.StatusPreconditionFailed},
	{errReused, connect.CodeAlreadyExists, http.StatusConflict},
	{context.DeadlineExceeded, connect.CodeDeadlineExceeded, http.StatusGatewayTimeout},
	{os.ErrDeadlineExceeded, connect.CodeDeadlineExceeded, http.StatusRequestTimeout},
	{context.Canceled, connect.CodeCanceled, http.StatusRequestTimeout},
	{db.ErrInvalid, connect.CodeInvalidArgument, http.StatusBadRequest},
	{db.ErrConflict, connect.CodeAborted, http.StatusConflict},
	{db.ErrExpired, connect.CodeOutOfRange, http.StatusServiceUnavailable},
	{db.ErrCorrupt, connect.CodeDataLoss, http.StatusInternalServerError},
	{db.ErrLost, connect.CodeAborted, http.StatusServiceUnavailable},
	{db.ErrUnavailable, connect.CodeUnavailable, http.StatusServiceUnavailable},
	{db.ErrFenced, connect.CodeUnavailable, http.StatusServiceUnavailable},
	{db.ErrClosed, connect.CodeUnavailable, http.StatusServiceUnavailable},
}

func outcomeOf(err error) outcome {
	for _, o := range outcomes {
		if errors.Is(err, o.err) {
			return o
		}
	}
	return outcome{err, connect.CodeInternal, http.StatusInternalServerError}
}

// coded gives an error its gRPC code, unless it has one.
func coded(err error) error {
	if _, has := errors.AsType[*connect.Error](err); has || err == nil {
		return err
	}
	return connect.NewError(outcomeOf(err).code, err)
}

// A coder is the interceptor that gives errors their codes, and logs those that an operator must see.
type coder struct{ logger *slog.Logger }

func (c coder) code(err error) error {
	if err == nil {
		return nil
	}
	_, ofProtocol := errors.AsType[*connect.Error](err)
	if !ofProtocol && outcomeOf(err).status == http.StatusInternalServerError {
		c.logger.Error("a request failed", "error", err)
	}
	return coded(err)
}

func (c coder) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, r connect.AnyRequest) (connect.AnyResponse, error) {
		reply, err := next(ctx, r)
		return reply, c.code(err)
	}
}

func (c coder) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error { return c.code(next(ctx, conn)) }
}

func (coder) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w request: %s", db.ErrInvalid, fmt.Sprintf(format, args...))
}
