package s3_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/s3"
)

func TestFullStoreSaysSo(t *testing.T) {
	for code, status := range map[string]int{"XMinioStorageFull": 507, "Other": 507, "QuotaExceeded": 403, "XMinioAdminBucketQuotaExceeded": 400} {
		_, err := open(t, serve(t, refuse(status, code))).Put(t.Context(), "a", nil, absent)
		wantError(t, err, objstore.ErrFull, code)
	}
}

func TestDroppedRequestIsUnavailable(t *testing.T) {
	everyRequestFails(t, open(t, serve(t, refuse(499, "ClientDisconnected"))), objstore.ErrUnavailable, "499")
}

// refusingQuotes is a server that meets no If-Match in quotes, and hands any other
// to bare.
func refusingQuotes(bare func(r *http.Request, etag string)) fault {
	return func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		switch etag := r.Header.Get("If-Match"); {
		case strings.HasPrefix(etag, `"`):
			testserver.S3Error(w, http.StatusPreconditionFailed, "PreconditionFailed")
			return
		case etag != "":
			bare(r, etag)
		}
		s3.ServeHTTP(w, r)
	}
}

func TestIfMatchWithoutQuotesIsFoundByEveryProcess(t *testing.T) {
	url := serve(t, refusingQuotes(func(r *http.Request, etag string) { r.Header.Set("If-Match", `"`+etag+`"`) }))
	first := open(t, url)
	wantError(t, objstore.Probe(t.Context(), first, "probe"), nil, "")
	stale := must(first.Put(t.Context(), "a", []byte("1"), absent))
	current := must(first.Put(t.Context(), "a", []byte("2"), objstore.Condition{Match: stale}))
	first.Close()

	later := open(t, url)
	_, err := later.Put(t.Context(), "a", []byte("3"), objstore.Condition{Match: stale})
	wantError(t, err, objstore.ErrCondition, "")
	_, err = later.Put(t.Context(), "a", []byte("4"), objstore.Condition{Match: current})
	wantError(t, err, nil, "")
}

func TestIfMatchWithoutQuotesIsNeverUsedWhereItIsIgnored(t *testing.T) {
	s := open(t, serve(t, refusingQuotes(func(r *http.Request, _ string) { r.Header.Del("If-Match") })))
	version := must(s.Put(t.Context(), "a", []byte("1"), absent))
	_, err := s.Put(t.Context(), "a", []byte("2"), objstore.Condition{Match: version})
	wantError(t, err, objstore.ErrCondition, "")
}

// byHost serves a bucket that is named in the host as if it were in the path.
func byHost(w http.ResponseWriter, r *http.Request, bucket string, s3 http.Handler) {
	if !strings.HasPrefix(r.Host, bucket+".") {
		testserver.S3Error(w, http.StatusForbidden, "PathStyleDomainForbidden")
		return
	}
	r.URL.Path = "/" + testserver.Bucket + r.URL.Path
	s3.ServeHTTP(w, r)
}

// openNamed opens a bucket at an endpoint with a name, which stands for the test's server.
func openNamed(t *testing.T, bucket, params string) objstore.Store {
	s := open(t, "s3://"+bucket+"?endpoint=http://store.test"+params)
	s3.Redirect(s, strings.TrimPrefix(os.Getenv("AWS_ENDPOINT_URL"), "http://"))
	return s
}

func TestVirtualHostAddresses(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) { byHost(w, r, "photos", s3) })
	everyRequestFails(t, openNamed(t, "photos", ""), objstore.ErrDenied, "addressing=virtual")
	s := openNamed(t, "photos", "&addressing=virtual")
	wantError(t, objstore.Probe(t.Context(), s, "probe"), nil, "")
	must(s.Put(t.Context(), "a", []byte(content), absent))
	wantError(t, s.ReadAt(t.Context(), "a", make([]byte, 4), 0), nil, "")
}

func TestExpressSessionIsReplacedOnceWhenRefused(t *testing.T) {
	for _, bucket := range []string{"fast--use1-az4--x-s3", "point--use1-az4--xa-s3"} {
		var sessions, oldest atomic.Int64
		serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
			switch {
			case r.URL.Query().Has("session"):
				fmt.Fprintf(w, `<CreateSessionResult><Credentials><AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey>
					<SessionToken>%d</SessionToken><Expiration>%s</Expiration></Credentials></CreateSessionResult>`,
					sessions.Add(1), time.Now().Add(59*time.Second).UTC().Format(time.RFC3339))
			case r.Header.Get("X-Amz-S3session-Token") < fmt.Sprint(oldest.Load()):
				testserver.S3Error(w, http.StatusForbidden, "AccessDenied")
			case strings.HasSuffix(r.FormValue("prefix"), "1"):
				testserver.S3Error(w, http.StatusBadRequest, "InvalidRequest")
			default:
				byHost(w, r, bucket, s3)
			}
		})
		s := objstore.NewClient(openNamed(t, bucket, ""), objstore.ClientOptions{})
		for want := int64(1); want <= 2; want++ {
			oldest.Store(want)
			for range 20 {
				must(s.List(t.Context(), "wal/1", ""))
			}
			if sessions.Load() != want || !s.Traits().ListsWholeFolders {
				t.Errorf("%s: %d sessions, want %d; %+v", bucket, sessions.Load(), want, s.Traits())
			}
		}
	}
}

// peers is the set of connections that a server has seen.
type peers struct{ sync.Map }

func (p *peers) count() (n int) {
	for range p.Range {
		n++
	}
	return n
}

func TestRetryPassesBySilentConnections(t *testing.T) {
	const readers = 32
	var pooled peers
	var burst sync.WaitGroup
	var silent atomic.Bool
	var swallowed atomic.Int64
	burst.Add(readers)
	raw := open(t, serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		if !silent.Load() {
			pooled.Store(r.RemoteAddr, nil)
			burst.Done()
			burst.Wait()
		} else if _, old := pooled.Load(r.RemoteAddr); old {
			swallowed.Add(1)
			<-r.Context().Done()
			return
		}
		s3.ServeHTTP(w, r)
	}))
	var wg sync.WaitGroup
	for range readers {
		wg.Go(func() { must(raw.List(t.Context(), "", "")) })
	}
	wg.Wait()
	silent.Store(true)
	err := objstore.NewClient(raw, objstore.ClientOptions{}).ReadAt(t.Context(), "a", make([]byte, 1), 0)
	wantError(t, err, objstore.ErrNotExist, "")
	if swallowed.Load() != 1 {
		t.Errorf("%d requests went to silent connections", swallowed.Load())
	}
}

func TestRewrittenCredentialsFileIsReadAgain(t *testing.T) {
	var user atomic.Value
	url := serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		if !strings.Contains(r.Header.Get("Authorization"), "="+user.Load().(string)+"/") {
			testserver.S3Error(w, http.StatusForbidden, "InvalidAccessKeyId")
			return
		}
		s3.ServeHTTP(w, r)
	})
	useProfile(t, "")
	rotate := func(name string) {
		user.Store(name)
		profile := "[app]\naws_access_key_id=" + name + "\naws_secret_access_key=x\n"
		wantError(t, os.WriteFile(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), []byte(profile), 0o600), nil, "")
	}
	rotate("old")
	s := objstore.NewClient(open(t, url+"&profile=app"), objstore.ClientOptions{})
	must(s.Put(t.Context(), "a", nil, absent))
	rotate("newer")
	_, err := open(t, url+"&profile=app").Put(t.Context(), "b", nil, absent)
	wantError(t, err, nil, "")
	_, err = s.Put(t.Context(), "c", nil, absent)
	wantError(t, err, nil, "")
}

func TestStoresShareOneLoginAndItsConnections(t *testing.T) {
	var seen peers
	var logins atomic.Int64
	url := serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		if r.URL.Path == "/login" {
			logins.Add(1)
			fmt.Fprint(w, `{"AccessKeyId": "a", "SecretAccessKey": "b"}`)
			return
		}
		seen.Store(r.RemoteAddr, nil)
		s3.ServeHTTP(w, r)
	})
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", os.Getenv("AWS_ENDPOINT_URL")+"/login")
	var stores []objstore.Store
	for i := range 200 {
		stores = append(stores, open(t, must(objstore.Join(url, fmt.Sprint(i)))))
	}
	for _, s := range stores {
		must(s.Put(t.Context(), "a", nil, absent))
		s.Close()
		s.Close()
	}
	if logins.Load() != 1 || seen.count() > 10 {
		t.Errorf("200 stores made %d logins and %d connections", logins.Load(), seen.count())
	}
	must(open(t, url).Put(t.Context(), "a", nil, absent))
	if logins.Load() != 2 {
		t.Error("the login outlived its last store")
	}
}

func TestHedgedReadsKeepTheirConnections(t *testing.T) {
	const readers, reads = 16, 400
	var seen peers
	var requests atomic.Int64
	fake := testserver.NewS3Handler()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen.Store(r.RemoteAddr, nil)
		if requests.Add(1)%25 == 0 {
			time.Sleep(100 * time.Millisecond)
		}
		fake.ServeHTTP(w, r)
	}))
	defer server.Close()
	testserver.FakeS3(t)
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	wantError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600), nil, "")
	t.Setenv("AWS_CA_BUNDLE", bundle)
	var meter objstore.Meter
	s := objstore.NewClient(open(t, "s3://"+testserver.Bucket+"?endpoint="+server.URL), objstore.ClientOptions{Meter: &meter})
	defer s.Close()
	must(s.Put(t.Context(), "a", make([]byte, 8192), absent))
	var wg sync.WaitGroup
	for range readers {
		wg.Go(func() {
			for range reads {
				wantError(t, s.ReadAt(t.Context(), "a", make([]byte, 4096), 0), nil, "")
				// Each slow request holds a connection, so the count must not follow the machine's speed.
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	wg.Wait()
	t.Logf("%d hedges, %d connections", meter.Usage().Hedges, seen.count())
	if seen.count() > 7*readers {
		t.Errorf("%d readers used %d connections", readers, seen.count())
	}
}
