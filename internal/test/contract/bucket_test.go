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
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/all"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// scratch returns a world in real time, below a new prefix of url that is emptied
// when the test ends.
func scratch(t *testing.T, url string) *world {
	t.Helper()
	w := &world{T: t}
	url, err := objstore.Join(url, "slatekv-test-"+strings.ToLower(rand.Text()))
	w.ok(err)
	store, err := objstore.Open(t.Context(), url)
	w.ok(err)
	w = newWorld(t, store)
	w.ctx = w.within(10 * time.Minute)
	t.Cleanup(func() {
		w.remove(w.objects(anything)...)
		w.ok(store.Close())
	})
	return w
}

// fence has writers take over from busy ones, and checks every acknowledged write.
func fence(w *world) {
	o := db.Options{MemtableSize: 8 << 10, MergeOperator: db.Append()}
	d, acked := w.open(o), rows{}
	for life := range 2 {
		acknowledged := d.keepWriting(4, key(life))
		d.merge("lives", "+")
		d.flush()
		next := w.open(o)
		acked = acked.with(acknowledged())
		w.fails(d.Err(), db.ErrFenced)
		w.includes(next, acked)
		d = next
	}

	// This writer sleeps through its replacement, a compaction and GC.
	sleeper := d
	sleeper.hold(gets(manifest))
	d = w.open(o)
	d.compact(full)
	d.close()
	w.collect()
	w.fails(sleeper.tryPut("lives", "late"), db.ErrFenced)
	w.includes(w.follow(o), acked.with(rows{"lives": "++"}))
	w.verify()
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
			store, err := objstore.Open(w.ctx, w.url)
			w.ok(err)
			return store
		})
	})
	t.Run("fencing", func(t *testing.T) { fence(scratch(t, url)) })
}

func TestRealServers(t *testing.T) {
	lengthy(t)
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
	w := &world{T: t, ctx: t.Context()}
	for life := range 2 {
		d, err := db.Open(w.ctx, url, &db.Options{Logger: quiet})
		w.ok(err)
		w.ok(d.Put(w.ctx, []byte(key(life)), nil))
		w.ok(failure(d.Get(w.ctx, []byte(key(0)))))
		w.ok(d.Close(w.ctx))
	}
}

func TestNoHandleIsLostWhenMinIORestarts(t *testing.T) {
	lengthy(t)
	url, restart := testserver.RestartableMinIO(t)
	w := scratch(t, url)
	d := w.open(db.Options{MemtableSize: 8 << 10})
	r := w.follow(defaults)
	acknowledged := d.keepWriting(16, "row")
	for life := range 3 {
		d.put(key(life), "before")
		restart()
	}
	d.put("last", "after")
	w.ok(d.Err())
	w.ok(r.Err())
	next := w.open(defaults) // which ends the writes
	acked := acknowledged().with(rows{"last": "after"})
	w.includes(next, acked)
	w.ok(r.Sync(w.ctx))
	w.includes(r, acked)
}

func TestBucketTestLeavesTheBucketAsItWas(t *testing.T) {
	lengthy(t)
	url := testserver.FakeS3(t)
	store, err := objstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	w := newWorld(t, store)
	d := w.open(defaults)
	d.put("mine", "1")
	d.close()
	before := w.contents()
	testBucket(t, url)
	w.expect(maps.Equal(w.contents(), before), "the bucket now holds %v", w.objects(anything))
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
			w := &world{T: t, ctx: t.Context()}
			for _, err := range []error{failure(db.Open(w.ctx, url, nil)), failure(db.OpenReader(w.ctx, url, nil))} {
				w.fails(err, c.want, testserver.Bucket, c.mentions)
				w.expect(!errors.Is(err, db.ErrNoDatabase) && !strings.Contains(err.Error(), os.Getenv("AWS_SECRET_ACCESS_KEY")), "got %v", err)
			}
			w.expect(writes.Load() == 0, "Open tried to create a database")
		})
	}
}

func TestEndpointThatHangsUpIsNotAnEmptyDatabase(t *testing.T) {
	w := &world{T: t, ctx: t.Context()}
	url := testserver.ServeS3(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	// Without the deadline, Open gives up by itself; TestBounded shows that in simulated time.
	w.fails(failure(db.Open(w.within(300*time.Millisecond), url, &db.Options{MustExist: true})), errDeadline, "127.0.0.1")
}
