package s3_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	neturl "net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
)

// A fault stands between the client and a sound S3.
type fault func(w http.ResponseWriter, r *http.Request, s3 http.Handler)

func serve(t *testing.T, f fault) string {
	s3 := testserver.NewS3Handler()
	return testserver.ServeS3(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f(w, r, s3) }))
}

// A rig is a client of a server that holds object "a" and fails when told to.
type rig struct {
	*objstore.Client
	raw     objstore.Store
	version objstore.Version
	fault   fault
	left    atomic.Int64 // requests still to meet the fault
	seen    atomic.Int64
}

const content = "0123456789"

func newRig(t *testing.T, f fault) *rig {
	g := &rig{fault: f}
	g.raw = open(t, serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		g.seen.Add(1)
		if g.left.Add(-1) >= 0 {
			g.fault(w, r, s3)
		} else {
			s3.ServeHTTP(w, r)
		}
	}))
	g.Client = objstore.NewClient(g.raw, objstore.ClientOptions{})
	g.version = must(g.Put(t.Context(), "a", []byte(content), absent))
	return g
}

func (g *rig) failNext(n int64) {
	g.left.Store(n)
	g.seen.Store(0)
}

func refuse(status int, code string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { testserver.S3Error(w, status, code) }
}

func dropRequest(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

func loseReply(_ http.ResponseWriter, r *http.Request, s3 http.Handler) {
	s3.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

func cutBody(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
	whole := httptest.NewRecorder()
	s3.ServeHTTP(whole, r)
	maps.Copy(w.Header(), whole.Header())
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
	w.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func TestPassingFaultsAreRetried(t *testing.T) {
	for name, f := range map[string]fault{
		"503":           refuse(http.StatusServiceUnavailable, "SlowDown"),
		"500":           refuse(http.StatusInternalServerError, "InternalError"),
		"429":           refuse(http.StatusTooManyRequests, "TooManyRequests"),
		"409":           refuse(http.StatusConflict, "ConditionalRequestConflict"),
		"idle upload":   refuse(http.StatusBadRequest, "RequestTimeout"),
		"expired token": refuse(http.StatusBadRequest, "ExpiredToken"),
		"frozen caller": refuse(http.StatusForbidden, "RequestTimeTooSkewed"),
		"dead link":     dropRequest,
		"lost reply":    loseReply,
		"cut-off body":  cutBody,
	} {
		t.Run(name, func(t *testing.T) {
			g, ctx, dst := newRig(t, f), t.Context(), make([]byte, 4)
			g.failNext(2)
			o := must(g.Get(ctx, "a", ""))
			g.failNext(2)
			wantError(t, g.ReadAt(ctx, "a", dst, 3), nil, "")
			g.failNext(2)
			must(g.Put(ctx, "b", []byte("b"), objstore.Condition{}))
			g.failNext(2)
			wantError(t, g.Delete(ctx, []string{"a"}), nil, "")
			g.failNext(2)
			if page := must(g.List(ctx, "", "")); string(o.Data) != content || string(dst) != "3456" || len(page.Objects) != 1 || page.Objects[0].Name != "b" {
				t.Errorf("got %q, %q and %v", o.Data, dst, page)
			}
		})
	}
}

func TestSDKMakesNoRetriesOfItsOwn(t *testing.T) {
	g := newRig(t, refuse(http.StatusServiceUnavailable, "SlowDown"))
	t.Setenv("AWS_MAX_ATTEMPTS", "5")
	for _, s := range []objstore.Store{open(t, g.Traits().URL), ownClient(t)} {
		g.failNext(100)
		everyRequestFails(t, s, objstore.ErrUnavailable, "503")
		if g.seen.Load() != 6 {
			t.Errorf("6 calls made %d requests", g.seen.Load())
		}
	}
}

func TestLostReplyMakesOurOwnCreateFailItsCondition(t *testing.T) {
	g := newRig(t, loseReply)
	g.failNext(1)
	_, err := g.Put(t.Context(), "slot", []byte("ours"), absent)
	wantError(t, err, objstore.ErrCondition, "slot")
	if string(must(g.Get(t.Context(), "slot", "")).Data) != "ours" {
		t.Error("the write was not applied")
	}
	g.failNext(1)
	wantError(t, objstore.Probe(t.Context(), g, "probe"), nil, "")
}

func TestLateWriteCannotUndoANewerOne(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	release, landed := make(chan struct{}), make(chan int)
	g := newRig(t, func(_ http.ResponseWriter, r *http.Request, s3 http.Handler) {
		r.Body = io.NopCloser(bytes.NewReader(must(io.ReadAll(r.Body))))
		giveUp()
		<-release
		reply := httptest.NewRecorder()
		s3.ServeHTTP(reply, r)
		landed <- reply.Code
	})
	g.failNext(1)
	_, err := g.Put(ctx, "a", []byte("late"), objstore.Condition{Match: g.version})
	wantError(t, err, context.Canceled, "")
	must(g.Put(t.Context(), "a", []byte("newer"), objstore.Condition{Match: g.version}))
	close(release)
	if status := <-landed; status != http.StatusPreconditionFailed {
		t.Errorf("the late write got %d", status)
	}
}

func TestAbandonedUploadLetsGoOfItsBytes(t *testing.T) {
	g := newRig(t, refuse(http.StatusPreconditionFailed, "PreconditionFailed"))
	g.failNext(100)
	data := make([]byte, 16<<20)
	_, err := g.Put(t.Context(), "a", data, absent)
	wantError(t, err, objstore.ErrCondition, "")
	for i := 0; i < len(data); i += 4096 {
		data[i] = 1 // the race detector watches
	}
}

func TestStalledBodyTimesOutAndTheStoreRecovers(t *testing.T) {
	g := newRig(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Content-Length", "10")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	hasty := objstore.NewClient(g.raw, objstore.ClientOptions{Patience: 100 * time.Millisecond})
	g.failNext(100)
	_, err := hasty.Get(t.Context(), "a", "")
	wantError(t, err, objstore.ErrUnavailable, "in time")
	wantError(t, hasty.ReadAt(t.Context(), "a", make([]byte, 10), 0), objstore.ErrUnavailable, "in time")
	g.failNext(0)
	must(g.Get(t.Context(), "a", ""))
}

func TestDamagedUploadIsSentAgain(t *testing.T) {
	g := newRig(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		r.Body = io.NopCloser(strings.NewReader("evil"))
		s3.ServeHTTP(w, r)
	})
	g.failNext(1)
	must(g.Put(t.Context(), "b", []byte("good"), absent))
	if o := must(g.Get(t.Context(), "b", "")); string(o.Data) != "good" {
		t.Errorf("stored %q", o.Data)
	}
}

func TestTimeIsTheServers(t *testing.T) {
	then := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	g := newRig(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		w.Header().Set("Date", then.Format(http.TimeFormat))
		s3.ServeHTTP(w, r)
	})
	g.failNext(2)
	for unless, want := range map[objstore.Version]error{"": nil, g.version: objstore.ErrNotModified} {
		o, err := g.Get(t.Context(), "a", unless)
		wantError(t, err, want, "")
		if !o.Now.Equal(then) {
			t.Errorf("now is %v", o.Now)
		}
	}
}

func rewrite(header, value string) fault {
	return func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		w.Header().Set("Server", "other")
		r.Header.Set(header, value)
		s3.ServeHTTP(w, r)
	}
}

func TestWrongRangesNeverGiveWrongBytes(t *testing.T) {
	for sent, want := range map[string]error{"": nil, "bytes=1-9": nil, "bytes=4-7": objstore.ErrUnavailable, "bytes=3-4": objstore.ErrUnavailable} {
		g, dst := newRig(t, rewrite("Range", sent)), make([]byte, 4)
		g.failNext(1)
		wantError(t, g.raw.ReadAt(t.Context(), "a", dst, 3), want, "")
		if want == nil && string(dst) != "3456" {
			t.Errorf("range %q gave %q", sent, dst)
		}
	}
	g := newRig(t, rewrite("Range", ""))
	g.failNext(1)
	wantError(t, g.ReadAt(t.Context(), "a", make([]byte, 4), 7), objstore.ErrShort, "")
}

func TestProbeCatchesAServerThatIgnoresACondition(t *testing.T) {
	for _, header := range []string{"If-None-Match", "If-Match"} {
		wantError(t, objstore.Probe(t.Context(), open(t, serve(t, rewrite(header, ""))), "probe"), objstore.ErrInvalid, "ignores "+header)
	}
}

func TestBatchDeleteReportsEachKey(t *testing.T) {
	for code, want := range map[string]error{"NoSuchKey": nil, "InternalError": objstore.ErrUnavailable, "AccessDenied": objstore.ErrDenied, "Strange": objstore.ErrInvalid} {
		g := newRig(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			if r.Header.Get("Content-MD5") == "" || r.Header.Get("X-Amz-Checksum-Crc32") != "" {
				t.Errorf("want Content-MD5 alone in %v", r.Header)
			}
			fmt.Fprintf(w, "<DeleteResult><Error><Key>second</Key><Code>%s</Code></Error></DeleteResult>", code)
		})
		g.failNext(1)
		wantError(t, g.raw.Delete(t.Context(), []string{"first", "second"}), want, "second")
	}
}

func TestPartOfAListingIsNotTakenForAll(t *testing.T) {
	for body, want := range map[string]error{
		"":                   objstore.ErrUnavailable,
		"<html>Hello</html>": objstore.ErrUnavailable,
		"<ListBucketResult><IsTruncated>false</IsTruncated><Contents>":         objstore.ErrUnavailable,
		"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>": objstore.ErrInvalid,
	} {
		g := newRig(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(w, body) })
		g.failNext(1)
		_, err := g.raw.List(t.Context(), "", "")
		wantError(t, err, want, "")
	}
}

func TestConnectionsAreKept(t *testing.T) {
	const readers = 64
	var arrived sync.WaitGroup
	var mu sync.Mutex
	peers := map[string]bool{}
	g := newRig(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		mu.Lock()
		peers[r.RemoteAddr] = true
		mu.Unlock()
		arrived.Done()
		arrived.Wait()
		s3.ServeHTTP(w, r)
	})
	for range 3 {
		g.failNext(readers)
		arrived.Add(readers)
		var wg sync.WaitGroup
		for range readers {
			wg.Go(func() { wantError(t, g.raw.ReadAt(t.Context(), "a", make([]byte, 4), 0), nil, "") })
		}
		wg.Wait()
	}
	if len(peers) > readers*3/2 {
		t.Errorf("%d readers used %d connections", readers, len(peers))
	}
}

// A read with a wrong signature would still succeed, through the SDK, at twice the price.
func TestMinIOAcceptsAReadInOneRequest(t *testing.T) {
	testserver.MinIO(t)
	minio := httputil.NewSingleHostReverseProxy(must(neturl.Parse(os.Getenv("AWS_ENDPOINT_URL"))))
	var requests atomic.Int64
	s := open(t, serve(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		requests.Add(1)
		if r.Method == http.MethodGet && r.Header.Get("Amz-Sdk-Invocation-Id") != "" {
			t.Error("the read went through the SDK's middleware")
		}
		minio.ServeHTTP(w, r)
	}))
	const name = "a b/ü+%20&=$@'"
	must(s.Put(t.Context(), name, []byte(content), absent))
	wantError(t, s.ReadAt(t.Context(), name, make([]byte, 4), 0), nil, "")
	if requests.Load() != 2 {
		t.Errorf("a write and a read took %d requests", requests.Load())
	}
}

func TestReadsFallBackOnTheSDKOnlyWhenItDoesBetter(t *testing.T) {
	var direct atomic.Int64
	g := newRig(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		if r.Header.Get("Amz-Sdk-Invocation-Id") == "" && direct.Add(1) > 2 {
			testserver.S3Error(w, http.StatusForbidden, "RequestTimeTooSkewed")
			return
		}
		s3.ServeHTTP(w, r)
	})
	g.failNext(100)
	wantError(t, g.raw.ReadAt(t.Context(), "missing", make([]byte, 4), 0), objstore.ErrNotExist, "")
	for range 5 {
		wantError(t, g.raw.ReadAt(t.Context(), "a", make([]byte, 4), 0), nil, "")
	}
	if direct.Load() != 3 {
		t.Errorf("%d reads went direct, want none after the first refusal", direct.Load())
	}
}

func TestExpressListsWholeFolders(t *testing.T) {
	testserver.ServeS3(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("prefix") != "db/wal/" {
			testserver.S3Error(w, http.StatusBadRequest, "InvalidRequest")
			return
		}
		fmt.Fprint(w, "<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>db/wal/20</Key></Contents><Contents><Key>db/wal/10</Key></Contents></ListBucketResult>")
	}))
	t.Setenv("AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "true")
	if page := must(open(t, "s3://fast--use1-az4--x-s3/db").List(t.Context(), "wal/1", "")); len(page.Objects) != 1 || page.Objects[0].Name != "wal/10" {
		t.Errorf("listed %v", page)
	}
}
