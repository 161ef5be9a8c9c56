package contract

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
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
	bucket, w := testserver.ServeS3(t, server), &world{T: t, ctx: t.Context()}
	at := func(prefix string) string {
		url, err := objstore.Join(bucket, prefix)
		w.ok(err)
		return url
	}
	write := func(url string) {
		d, err := db.Open(w.ctx, url, &db.Options{Logger: quiet})
		w.ok(err)
		w.ok(d.Put(w.ctx, []byte("k"), []byte("v")))
		w.ok(d.Close(w.ctx))
	}
	write(at("plain"))
	write(at("plain"))
	write(at("app") + "&kms_key=secret")
	write(at("app"))
	w.ok(failure(compactor.RunOnce(w.ctx, at("app"), &compactor.Options{Full: true, Logger: quiet})))
	w.ok(db.Clone(w.ctx, at("clone"), db.Source{URL: at("app")}, nil))
	write(at("clone"))
	w.ok(failure(db.Backup(w.ctx, at("backup"), db.Source{URL: at("app")}, nil)))
	// A source never takes the key of its copy.
	w.ok(failure(db.Backup(w.ctx, at("vault")+"&kms_key=secret", db.Source{URL: at("plain")}, nil)))

	server.mu.Lock()
	defer server.mu.Unlock()
	for path, header := range server.headers {
		key, bucketKey := header.Get(kmsKeyHeader), header.Get("X-Amz-Server-Side-Encryption-Bucket-Key-Enabled")
		if strings.Contains(path, "/plain/") {
			w.expect(key == "", "%s is tied to the key %q", path, key)
		} else if !strings.Contains(path, "/probe-") {
			w.expect(key == "secret" && bucketKey == "true", "%s has the key %q, and Bucket Key %q", path, key, bucketKey)
		}
	}
}
