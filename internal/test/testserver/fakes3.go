package testserver

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
)

// FakeS3 returns the s3:// URL of an empty bucket that is served from memory, and
// sets the test's AWS environment.
func FakeS3(t testing.TB) string { return ServeS3(t, NewS3Handler()) }

// ServeS3 is [FakeS3] with another handler, such as one that adds faults to
// [NewS3Handler].
func ServeS3(t testing.TB, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return useS3(t, server.URL)
}

// NewS3Handler returns as much of S3 as slatekv uses. It has the one bucket
// [Bucket], and checks no signature.
func NewS3Handler() http.Handler { return &fakeS3{objects: map[string]fakeObject{}} }

type fakeS3 struct {
	mu      sync.Mutex
	objects map[string]fakeObject
}

type fakeObject struct {
	Key          string
	ETag         string
	Size         int
	LastModified time.Time
	data         []byte
}

// S3Error writes a refusal as S3 does.
func S3Error(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, http.StatusText(status))
}

func (s *fakeS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch {
	case bucket != Bucket:
		S3Error(w, http.StatusNotFound, "NoSuchBucket")
	case r.Method == http.MethodGet && key == "":
		s.list(w, r)
	case r.Method == http.MethodGet, r.Method == http.MethodHead:
		s.get(w, r, key)
	case r.Method == http.MethodPut && r.ContentLength >= 0:
		s.put(w, r, key)
	case r.Method == http.MethodPost && r.URL.Query().Has("delete"):
		s.delete(w, r)
	default:
		S3Error(w, http.StatusNotImplemented, "NotImplemented")
	}
}

func (s *fakeS3) get(w http.ResponseWriter, r *http.Request, key string) {
	s.mu.Lock()
	o, ok := s.objects[key]
	s.mu.Unlock()
	if !ok {
		S3Error(w, http.StatusNotFound, "NoSuchKey")
		return
	}
	w.Header().Set("ETag", o.ETag)
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", o.LastModified, bytes.NewReader(o.data))
}

func (s *fakeS3) put(w http.ResponseWriter, r *http.Request, key string) {
	data := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, data); err != nil {
		S3Error(w, http.StatusBadRequest, "IncompleteBody")
		return
	}
	sum := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
	if want := r.Header.Get("X-Amz-Checksum-Crc32"); want != "" && want != base64.StdEncoding.EncodeToString(sum) {
		S3Error(w, http.StatusBadRequest, "BadDigest")
		return
	}
	o := fakeObject{key, fmt.Sprintf(`"%x"`, xxhash.Sum64(data)), len(data), time.Now().UTC().Truncate(time.Second), data}
	s.mu.Lock()
	defer s.mu.Unlock()
	old, exists := s.objects[key]
	switch match := r.Header.Get("If-Match"); {
	case match != "" && !exists:
		S3Error(w, http.StatusNotFound, "NoSuchKey")
	case match != "" && match != old.ETag, r.Header.Get("If-None-Match") == "*" && exists:
		S3Error(w, http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		s.objects[key] = o
		w.Header().Set("ETag", o.ETag)
	}
}

func (s *fakeS3) delete(w http.ResponseWriter, r *http.Request) {
	var batch struct {
		Keys []string `xml:"Object>Key"`
	}
	if xml.NewDecoder(r.Body).Decode(&batch) != nil {
		S3Error(w, http.StatusBadRequest, "MalformedXML")
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range batch.Keys {
		delete(s.objects, key)
	}
	fmt.Fprint(w, "<DeleteResult/>")
}

func (s *fakeS3) list(w http.ResponseWriter, r *http.Request) {
	const pageSize = 1000
	var page struct {
		XMLName               struct{} `xml:"ListBucketResult"`
		IsTruncated           bool
		NextContinuationToken string `xml:",omitempty"`
		Contents              []fakeObject
	}
	prefix, after := r.FormValue("prefix"), r.FormValue("continuation-token")
	s.mu.Lock()
	for key, o := range s.objects {
		if strings.HasPrefix(key, prefix) && key > after {
			page.Contents = append(page.Contents, o)
		}
	}
	s.mu.Unlock()
	slices.SortFunc(page.Contents, func(a, b fakeObject) int { return strings.Compare(a.Key, b.Key) })
	page.IsTruncated = len(page.Contents) > pageSize
	if page.IsTruncated {
		page.Contents, page.NextContinuationToken = page.Contents[:pageSize], page.Contents[pageSize-1].Key
	}
	_ = xml.NewEncoder(w).Encode(page) // fails only if the client has left
}
