package contract

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
)

// A kmsServer is an S3 that says under which key each object lies. Its bucket has a
// default key.
type kmsServer struct {
	s3 http.Handler

	mu      sync.Mutex
	headers map[string]http.Header // of the last write of each path
}

const kmsKeyHeader = "X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"

func (s *kmsServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodGet {
		w.Header().Set(kmsKeyHeader, "default")
		for name, values := range s.headers[r.URL.Path] {
			if strings.HasPrefix(name, "X-Amz-Server-Side-") || strings.HasPrefix(name, "X-Amz-Meta-") {
				w.Header()[name] = values
			}
		}
	}
	reply := httptest.NewRecorder()
	s.s3.ServeHTTP(reply, r)
	if r.Method == http.MethodPut && reply.Code == http.StatusOK {
		s.headers[r.URL.Path] = r.Header
	}
	for name, values := range reply.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w)
}

func TestKMSKeyStaysWhenAURLLeavesItOut(t *testing.T) {
	server := &kmsServer{s3: testserver.NewS3Handler(), headers: map[string]http.Header{}}
	bucket, w := testserver.ServeS3(t, server), &World{TB: t, Ctx: t.Context()}
	at := func(prefix string) string {
		url, err := objstore.Join(bucket, prefix)
		w.OK(err)
		return url
	}
	write := func(url string) {
		d, err := db.Open(w.Ctx, url, &db.Options{Logger: Quiet})
		w.OK(err)
		w.OK(d.Put(w.Ctx, []byte("k"), []byte("v")))
		w.OK(d.Close(w.Ctx))
	}
	write(at("plain"))
	write(at("plain"))
	write(at("app") + "&kms_key=secret")
	write(at("app"))
	w.OK(Failure(compactor.RunOnce(w.Ctx, at("app"), &compactor.Options{Full: true, Logger: Quiet})))
	w.OK(db.Clone(w.Ctx, at("clone"), db.Source{URL: at("app")}, nil))
	write(at("clone"))
	w.OK(Failure(db.Backup(w.Ctx, at("backup"), db.Source{URL: at("app")}, nil)))
	// A source never takes the key of its copy.
	w.OK(Failure(db.Backup(w.Ctx, at("vault")+"&kms_key=secret", db.Source{URL: at("plain")}, nil)))

	server.mu.Lock()
	defer server.mu.Unlock()
	for path, header := range server.headers {
		key, bucketKey := header.Get(kmsKeyHeader), header.Get("X-Amz-Server-Side-Encryption-Bucket-Key-Enabled")
		if strings.Contains(path, "/plain/") {
			w.Expect(key == "", "%s is tied to the key %q", path, key)
		} else if !strings.Contains(path, "/probe-") {
			w.Expect(key == "secret" && bucketKey == "true", "%s has the key %q, and Bucket Key %q", path, key, bucketKey)
		}
	}
}
