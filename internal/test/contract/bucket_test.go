package contract

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/all"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// scratch returns a world in real time, below a new prefix of url that is emptied
// when the test ends.
func scratch(t *testing.T, url string) *World {
	t.Helper()
	w := &World{TB: t}
	url, err := objstore.Join(url, "slatekv-test-"+strings.ToLower(rand.Text()))
	w.OK(err)
	store, err := objstore.Open(t.Context(), url)
	w.OK(err)
	w = NewWorld(t, store)
	w.Ctx = w.Within(10 * time.Minute)
	t.Cleanup(func() {
		w.Remove(w.Objects(Anything)...)
		w.OK(store.Close())
	})
	return w
}

// fence has writers take over from busy ones, and checks every acknowledged write.
func fence(w *World) {
	o := db.Options{MemtableSize: 8 << 10, MergeOperator: db.Append()}
	d, acked := w.Open(o), Rows{}
	for life := range 2 {
		acknowledged := keepWriting(d, 4, Key(life))
		d.MustMerge("lives", "+")
		d.MustFlush()
		next := w.Open(o)
		acked = acked.With(acknowledged())
		w.Fails(d.Err(), db.ErrFenced)
		includes(w, next, acked)
		d = next
	}

	// This writer sleeps through its replacement, a compaction and GC.
	sleeper := d
	sleeper.Link.Hold(Gets(Manifest))
	d = w.Open(o)
	d.MustCompact(full)
	d.MustClose()
	w.Collect()
	w.Fails(sleeper.TryPut("lives", "late"), db.ErrFenced)
	includes(w, w.Follow(o), acked.With(Rows{"lives": "++"}))
	w.Verify()
}

func TestYourBucket(t *testing.T) {
	url := os.Getenv("SLATEKV_TEST_URL")
	if url == "" {
		t.Skip("SLATEKV_TEST_URL is not set")
	}
	testBucket(t, url)
}

func testBucket(t *testing.T, url string) {
	t.Run("conformance", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) objstore.Store {
			w := scratch(t, url)
			store, err := objstore.Open(w.Ctx, w.URL)
			w.OK(err)
			return store
		})
	})
	t.Run("fencing", func(t *testing.T) { fence(scratch(t, url)) })
}

func TestRealServers(t *testing.T) {
	Lengthy(t)
	for name, serve := range map[string]func(testing.TB) string{
		"MinIO": testserver.MinIO, "Ceph": testserver.Ceph, "SeaweedFS": testserver.SeaweedFS,
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t)
			testBucket(t, url)
			t.Run("later processes", func(t *testing.T) { reopen(t, url) })
		})
	}
}

// reopen has each writer start knowing nothing of the server, since the store
// that would share its client has been closed.
func reopen(t *testing.T, url string) {
	w := &World{TB: t, Ctx: t.Context()}
	for life := range 2 {
		d, err := db.Open(w.Ctx, url, &db.Options{Logger: Quiet})
		w.OK(err)
		w.OK(d.Put(w.Ctx, []byte(Key(life)), nil))
		w.OK(Failure(d.Get(w.Ctx, []byte(Key(0)))))
		w.OK(d.Close(w.Ctx))
	}
}

func TestNoHandleIsLostWhenMinIORestarts(t *testing.T) {
	Lengthy(t)
	url, restart := testserver.RestartableMinIO(t)
	w := scratch(t, url)
	d := w.Open(db.Options{MemtableSize: 8 << 10})
	r := w.Follow(defaults)
	acknowledged := keepWriting(d, 16, "row")
	for life := range 3 {
		d.MustPut(Key(life), "before")
		restart()
	}
	d.MustPut("last", "after")
	w.OK(d.Err())
	w.OK(r.Err())
	next := w.Open(defaults) // which ends the writes
	acked := acknowledged().With(Rows{"last": "after"})
	includes(w, next, acked)
	w.OK(r.Sync(w.Ctx))
	includes(w, r, acked)
}

func TestBucketTestLeavesTheBucketAsItWas(t *testing.T) {
	Lengthy(t)
	url := testserver.FakeS3(t)
	store, err := objstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	w := NewWorld(t, store)
	d := w.Open(defaults)
	d.MustPut("mine", "1")
	d.MustClose()
	before := w.Contents()
	testBucket(t, url)
	w.Expect(maps.Equal(w.Contents(), before), "the bucket now holds %v", w.Objects(Anything))
}

func TestFencingOnEveryProvider(t *testing.T) {
	for name, serve := range map[string]func(testing.TB) string{
		"folder": testing.TB.TempDir, "GCS": testserver.GCS, "Azure": testserver.Azure,
	} {
		t.Run(name, func(t *testing.T) {
			if testing.Short() && name != "folder" {
				t.Skip("needs a server")
			}
			fence(scratch(t, serve(t)))
		})
	}
}

func TestFencingThroughAFaultyS3(t *testing.T) {
	s3 := testserver.NewS3Handler()
	hangUp := func() { panic(http.ErrAbortHandler) }
	faults := []http.HandlerFunc{
		func(w http.ResponseWriter, _ *http.Request) {
			testserver.S3Error(w, http.StatusServiceUnavailable, "SlowDown")
		},
		func(w http.ResponseWriter, _ *http.Request) {
			testserver.S3Error(w, http.StatusConflict, "ConditionalRequestConflict")
		},
		func(http.ResponseWriter, *http.Request) { hangUp() },
		func(w http.ResponseWriter, r *http.Request) { // is overtaken
			time.Sleep(50 * time.Millisecond)
			s3.ServeHTTP(w, r)
		},
		func(_ http.ResponseWriter, r *http.Request) { // loses the reply
			s3.ServeHTTP(httptest.NewRecorder(), r)
			hangUp()
		},
		func(w http.ResponseWriter, r *http.Request) { // cuts the body off
			whole := httptest.NewRecorder()
			s3.ServeHTTP(whole, r)
			maps.Copy(w.Header(), whole.Header())
			w.WriteHeader(whole.Code)
			_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
			_ = http.NewResponseController(w).Flush()
			hangUp()
		},
		func(_ http.ResponseWriter, r *http.Request) { // lands after its retry
			body, _ := io.ReadAll(r.Body)
			again := r.Clone(t.Context())
			again.Body = io.NopCloser(bytes.NewReader(body))
			time.AfterFunc(100*time.Millisecond, func() { s3.ServeHTTP(httptest.NewRecorder(), again) })
			hangUp()
		},
	}
	var requests atomic.Int64
	fence(scratch(t, testserver.ServeS3(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n := int(requests.Add(1)); n%4 == 0 {
			faults[n/4%len(faults)](w, r)
		} else {
			s3.ServeHTTP(w, r)
		}
	}))))
	t.Logf("%d requests met a fault", requests.Load()/4)
}

func TestBucketThatCannotBeReadIsNotAnEmptyDatabase(t *testing.T) {
	type trouble struct {
		status   int
		code     string
		want     error
		mentions string
	}
	for name, c := range map[string]trouble{
		"a missing bucket":  {http.StatusNotFound, "NoSuchBucket", db.ErrInvalid, "bucket"},
		"wrong credentials": {http.StatusForbidden, "SignatureDoesNotMatch", objstore.ErrDenied, "SignatureDoesNotMatch"},
		"no permission":     {http.StatusForbidden, "AccessDenied", objstore.ErrDenied, "AccessDenied"},
	} {
		t.Run(name, func(t *testing.T) {
			var writes atomic.Int64
			url := testserver.ServeS3(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method != http.MethodGet {
					writes.Add(1)
				}
				testserver.S3Error(w, c.status, c.code)
			}))
			w := &World{TB: t, Ctx: t.Context()}
			for _, err := range []error{Failure(db.Open(w.Ctx, url, nil)), Failure(db.OpenReader(w.Ctx, url, nil))} {
				w.Fails(err, c.want, testserver.Bucket, c.mentions)
				w.Expect(!errors.Is(err, db.ErrNoDatabase) && !strings.Contains(err.Error(), os.Getenv("AWS_SECRET_ACCESS_KEY")), "got %v", err)
			}
			w.Expect(writes.Load() == 0, "Open tried to create a database")
		})
	}
}

func TestEndpointThatHangsUpIsNotAnEmptyDatabase(t *testing.T) {
	w := &World{TB: t, Ctx: t.Context()}
	url := testserver.ServeS3(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	// Without the deadline, Open gives up by itself; TestBounded shows that in simulated time.
	w.Fails(Failure(db.Open(w.Within(300*time.Millisecond), url, &db.Options{MustExist: true})), errDeadline, "127.0.0.1")
}
