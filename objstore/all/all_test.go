package all_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/all"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func open(t *testing.T, url string) objstore.Store {
	t.Helper()
	s, err := objstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func conforms(t *testing.T, url string) {
	storetest.Run(t, func(t *testing.T) objstore.Store {
		below, err := objstore.Join(url, t.Name())
		if err != nil {
			t.Fatal(err)
		}
		return open(t, below)
	})
}

const requestKinds = 6

// everyRequestFails checks that no kind of request takes the store for empty.
func everyRequestFails(t *testing.T, s objstore.Store, kind error) {
	t.Helper()
	_, get := s.Get(t.Context(), "a", "")
	_, create := s.Put(t.Context(), "a", []byte("x"), objstore.Condition{Absent: true})
	_, poll := s.Get(t.Context(), "a", "1")
	_, list := s.List(t.Context(), "", "")
	for i, err := range [requestKinds]error{get, create, poll, list, s.ReadAt(t.Context(), "a", make([]byte, 1), 0), s.Delete(t.Context(), []string{"a"})} {
		if !errors.Is(err, kind) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("request %d: got %v, want %v and no secret", i, err, kind)
		}
	}
}

func TestEmulators(t *testing.T) {
	for name, start := range map[string]func(testing.TB) string{"GCS": testserver.GCS, "Azure": testserver.Azure} {
		t.Run(name, func(t *testing.T) {
			url := start(t)
			t.Run("Conforms", func(t *testing.T) { conforms(t, url) })
			t.Run("MissingBucketIsNotEmpty", func(t *testing.T) {
				everyRequestFails(t, open(t, strings.Replace(url, testserver.Bucket, "no-such-bucket", 1)), objstore.ErrInvalid)
			})
		})
	}
}

// TestYourBucketConforms runs below SLATEKV_TEST_URL, with your own credentials.
func TestYourBucketConforms(t *testing.T) {
	url := os.Getenv("SLATEKV_TEST_URL")
	if url == "" {
		t.Skip("SLATEKV_TEST_URL is not set")
	}
	conforms(t, url)
}

// serve runs a story for each provider against a server that answers with h.
func serve(t *testing.T, h http.HandlerFunc, story func(*testing.T, objstore.Store)) {
	server := httptest.NewServer(h)
	defer server.Close()
	t.Run("GCS", func(t *testing.T) { story(t, open(t, testserver.UseGCS(t, server.URL))) })
	t.Run("Azure", func(t *testing.T) {
		url := testserver.UseAzure(t, server.URL)
		t.Setenv("AZURE_STORAGE_KEY", "")
		t.Setenv("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hunter2")
		story(t, open(t, url))
	})
}

func TestRefusalsAreSortedAndSentOnce(t *testing.T) {
	for status, kind := range map[int]error{401: objstore.ErrDenied, 403: objstore.ErrDenied, 429: objstore.ErrUnavailable, 499: objstore.ErrUnavailable, 507: objstore.ErrFull, 503: objstore.ErrUnavailable} {
		var requests atomic.Int64
		serve(t, func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.WriteHeader(status)
		}, func(t *testing.T, s objstore.Store) {
			everyRequestFails(t, s, kind)
			if requests.Swap(0) != requestKinds {
				t.Errorf("a %d was retried", status)
			}
		})
	}
}

func TestDeadLinkIsUnavailable(t *testing.T) {
	serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		func(t *testing.T, s objstore.Store) { everyRequestFails(t, s, objstore.ErrUnavailable) })
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			t.Error("a redirect was followed")
			return
		}
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}, func(t *testing.T, s objstore.Store) { everyRequestFails(t, s, objstore.ErrInvalid) })
}

func TestABrokenBodyIsLeftToTheClientToRetry(t *testing.T) {
	var requests atomic.Int64
	serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) > 10 {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Last-Modified", "Sat, 03 Feb 2001 04:05:06 GMT")
		w.Header().Set("Content-Length", "10")
	}, func(t *testing.T, s objstore.Store) {
		_, err := s.Get(t.Context(), "a", "")
		if n := requests.Swap(0); n != 1 || !errors.Is(err, objstore.ErrUnavailable) {
			t.Errorf("got %v after %d requests", err, n)
		}
	})
}

func TestEachDeleteIsRetriedAndCountedByItself(t *testing.T) {
	var seen sync.Map
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, again := seen.LoadOrStore(r.URL.Path, nil); again {
			w.WriteHeader(http.StatusAccepted)
		} else {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}, func(t *testing.T, s objstore.Store) {
		var meter objstore.Meter
		names := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
		err := objstore.NewClient(s, objstore.ClientOptions{Meter: &meter}).Delete(t.Context(), names)
		if u := meter.Usage(); err != nil || u.Delete.Requests != 52 || u.Retries != 26 {
			t.Errorf("got %v, and counted %+v", err, u)
		}
	})
}

func TestRefusalsWhoseStatusMisleads(t *testing.T) {
	for _, c := range []struct {
		use        func(testing.TB, string) string
		status     int
		code, body string
		want       error
	}{
		{testserver.UseGCS, 400, "", `{"error":{"code":400,"message":"Provided CRC32C \"a\" doesn't match calculated CRC32C \"b\"."}}`, objstore.ErrUnavailable},
		{testserver.UseAzure, 400, "Md5Mismatch", "", objstore.ErrUnavailable},
		{testserver.UseAzure, 403, "AuthenticationFailed", "Request date header too old", objstore.ErrUnavailable},
		{testserver.UseAzure, 409, "BlobArchived", "", objstore.ErrInvalid},
		{testserver.UseAzure, 409, "BlobImmutableDueToLegalHold", "", objstore.ErrDenied},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("X-Ms-Error-Code", c.code)
			http.Error(w, c.body, c.status)
		}))
		if _, err := open(t, c.use(t, server.URL)).Put(t.Context(), "a", []byte("x"), objstore.Condition{}); !errors.Is(err, c.want) {
			t.Errorf("got %v, want %v", err, c.want)
		}
		server.Close()
	}
}

func TestMissingObjectCostsOneRequestIfTheReplySaysSo(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/a") {
			t.Errorf("unwanted request for %s", r.URL.Path)
		}
		w.Header().Set("X-Ms-Error-Code", "BlobNotFound")
		testserver.S3Error(w, http.StatusNotFound, "NoSuchKey") // as the XML API of GCS does
	}, func(t *testing.T, s objstore.Store) {
		if _, err := s.Get(t.Context(), "a", ""); !errors.Is(err, objstore.ErrNotExist) {
			t.Error(err)
		}
	})
}

func TestEarlyRefusalOfALargeUploadIsHarmless(t *testing.T) {
	serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPreconditionFailed) },
		func(t *testing.T, s objstore.Store) {
			data := make([]byte, 16<<20)
			_, err := objstore.NewClient(s, objstore.ClientOptions{}).Put(t.Context(), "a", data, objstore.Condition{Absent: true})
			clear(data)
			if !errors.Is(err, objstore.ErrCondition) {
				t.Error(err)
			}
		})
}

func TestWebsiteIsNoAzure(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer server.Close()
	if _, err := open(t, testserver.UseAzure(t, server.URL)).Get(t.Context(), "a", ""); !errors.Is(err, objstore.ErrInvalid) {
		t.Error(err)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	gs, azblob := testserver.UseGCS(t, server.URL), testserver.UseAzure(t, server.URL)
	t.Setenv("STORAGE_EMULATOR_HOST", "")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", filepath.Join(t.TempDir(), "missing.json"))
	t.Setenv("AZURE_STORAGE_KEY", "hunter2!")
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "hunter2")
	for url, want := range map[string]string{
		gs:                      "no Google credentials",
		gs + "?region=x":        "unknown parameter",
		azblob:                  "AZURE_STORAGE_KEY",
		azblob + "&account=a.b": "storage account",
		"azblob://container":    "AZURE_STORAGE_CONNECTION_STRING",
	} {
		if _, err := objstore.Open(t.Context(), url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}
