package s3_test

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	sdk "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/s3"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var absent = objstore.Condition{Absent: true}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t testing.TB, url string) objstore.Store {
	t.Helper()
	s, err := objstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func conforms(t *testing.T, url string) {
	storetest.Run(t, func(t *testing.T) objstore.Store { return open(t, must(objstore.Join(url, t.Name()))) })
}

func ownClient(t testing.TB) objstore.Store {
	client := sdk.NewFromConfig(must(config.LoadDefaultConfig(t.Context(), config.WithRegion("us-east-1"))))
	return must(s3.New(client, testserver.Bucket, "", s3.Options{}))
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || err != nil && !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

// everyRequestFails checks that no kind of request takes the store for empty.
func everyRequestFails(t *testing.T, s objstore.Store, kind error, text string) {
	t.Helper()
	_, get := s.Get(t.Context(), "a", "")
	_, create := s.Put(t.Context(), "a", nil, absent)
	_, swap := s.Put(t.Context(), "a", nil, objstore.Condition{Match: `"1"`})
	_, list := s.List(t.Context(), "", "")
	for _, err := range []error{get, create, swap, list, s.ReadAt(t.Context(), "a", make([]byte, 1), 0), s.Delete(t.Context(), []string{"a"})} {
		wantError(t, err, kind, text)
		if err != nil && strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is in %v", err)
		}
	}
}

func TestFakeConforms(t *testing.T) { conforms(t, testserver.FakeS3(t)) }

func TestCallersClientConforms(t *testing.T) {
	testserver.FakeS3(t)
	storetest.Run(t, func(t *testing.T) objstore.Store { return ownClient(t) })
}

func TestMinIO(t *testing.T) {
	url := testserver.MinIO(t)
	t.Run("MissingBucketIsNotEmpty", func(t *testing.T) {
		everyRequestFails(t, open(t, "s3://no-such-bucket"), objstore.ErrInvalid, "does not exist")
	})
	t.Run("WrongSecretIsDenied", func(t *testing.T) {
		t.Setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
		everyRequestFails(t, open(t, url), objstore.ErrDenied, "credentials")
	})
	t.Run("NewHandleDoesNotReviveAnObject", func(t *testing.T) {
		_, err := open(t, url).Put(t.Context(), "gone", nil, objstore.Condition{Match: `"1"`})
		wantError(t, err, objstore.ErrCondition, "")
	})
}

func TestStandardSettingsAreEnough(t *testing.T) {
	testserver.FakeS3(t)
	t.Setenv("AWS_ENDPOINT_URL", strings.Replace(os.Getenv("AWS_ENDPOINT_URL"), "127.0.0.1", "localhost", 1))
	wantError(t, objstore.Probe(t.Context(), open(t, "s3://"+testserver.Bucket+"/app"), "probe"), nil, "")
}

func TestParametersOverrideSettings(t *testing.T) {
	var sent atomic.Pointer[http.Header]
	url := serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		sent.Store(&r.Header)
		s3.ServeHTTP(w, r)
	})
	t.Setenv("AWS_ENDPOINT_URL", deadEndpoint())
	useProfile(t, "[other]\naws_access_key_id=otheruser\naws_secret_access_key=x\n")
	s := open(t, url+"&region=eu-north-1&profile=other&kms_key=alias/db")
	must(s.Put(t.Context(), "a", []byte("123456789"), absent))
	for name, want := range map[string]string{
		"Authorization": "otheruser/" + sent.Load().Get("X-Amz-Date")[:8] + "/eu-north-1/s3",
		"X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id": "alias/db",
		"X-Amz-Content-Sha256":                        "UNSIGNED-PAYLOAD",
		"X-Amz-Checksum-Crc32":                        "y/Q5Jg==", // the check value of CRC-32
		"Content-Length":                              "9",
	} {
		if got := sent.Load().Get(name); !strings.Contains(got, want) {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	wantError(t, open(t, s.Traits().URL).ReadAt(t.Context(), "a", make([]byte, 9), 0), nil, "")
}

func useProfile(t *testing.T, content string) {
	path := filepath.Join(t.TempDir(), "credentials")
	wantError(t, os.WriteFile(path, []byte(content), 0o600), nil, "")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", path)
}

func deadEndpoint() string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	return "http://" + l.Addr().String()
}

func TestBadURLsAreRefused(t *testing.T) {
	testserver.FakeS3(t)
	for url, text := range map[string]string{
		"s3://":                          "bucket",
		"s3://localhost:9000/bucket":     "bucket",
		"s3://bucket/a/../b":             `".."`,
		"s3://bucket?regoin=x":           `unknown parameter "regoin"`,
		"s3://bucket?region=a&region=b":  "one value",
		"s3://bucket?endpoint=localhost": "http://host",
		"s3://bucket?profile=nobody":     "nobody",
	} {
		_, err := objstore.Open(t.Context(), url)
		wantError(t, err, objstore.ErrInvalid, text)
	}
}

func TestR2IsPaced(t *testing.T) {
	// Opening sends nothing.
	url := testserver.FakeS3(t)
	r2 := open(t, "s3://bucket?endpoint=https://account.r2.cloudflarestorage.com")
	if r2.Traits().RewriteGap != time.Second || open(t, url).Traits().RewriteGap != 0 {
		t.Error("only R2 needs a second between writes to a name")
	}
}

func TestWrongSetUpsAreNeverAnEmptyStore(t *testing.T) {
	url := testserver.FakeS3(t)
	at := func(endpoint string) objstore.Store { return open(t, "s3://bucket?endpoint="+endpoint) }
	everyRequestFails(t, open(t, "s3://other-bucket"), objstore.ErrInvalid, `"other-bucket" does not exist`)
	everyRequestFails(t, at(deadEndpoint()), objstore.ErrUnavailable, "127.0.0.1")

	website := httptest.NewServer(http.NotFoundHandler())
	defer website.Close()
	everyRequestFails(t, at(website.URL), objstore.ErrInvalid, "404")
	everyRequestFails(t, at(strings.Replace(website.URL, "http", "https", 1)), objstore.ErrInvalid, "endpoint")

	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		testserver.S3Error(w, http.StatusMovedPermanently, "PermanentRedirect")
	}))
	defer elsewhere.Close()
	everyRequestFails(t, at(elsewhere.URL), objstore.ErrInvalid, "region=eu-north-1")

	t.Setenv("AWS_ACCESS_KEY_ID", "")
	everyRequestFails(t, open(t, url), objstore.ErrDenied, "no AWS credentials")
	useProfile(t, "[default]\ncredential_process=echo hunter2\n")
	everyRequestFails(t, open(t, url), objstore.ErrDenied, "credential_process")
}

func TestExpiredTokenIsRenewed(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs cat")
	}
	file := filepath.Join(t.TempDir(), "token")
	issue := func(token string) {
		wantError(t, os.WriteFile(file, []byte(`{"Version":1,"AccessKeyId":"a","SecretAccessKey":"b","SessionToken":"`+token+`"}`), 0o600), nil, "")
	}
	url := serve(t, func(w http.ResponseWriter, r *http.Request, s3 http.Handler) {
		if r.Header.Get("X-Amz-Security-Token") == "new" {
			s3.ServeHTTP(w, r)
			return
		}
		issue("new")
		testserver.S3Error(w, http.StatusBadRequest, "ExpiredToken")
	})
	issue("old")
	useProfile(t, "[sso]\ncredential_process=cat "+file+"\n")
	_, err := objstore.NewClient(open(t, url+"&profile=sso"), objstore.ClientOptions{}).Put(t.Context(), "a", nil, absent)
	wantError(t, err, nil, "")
}

// BenchmarkRequests includes the work of the server, which runs in this process.
func BenchmarkRequests(b *testing.B) {
	s, data := open(b, testserver.FakeS3(b)), bytes.Repeat([]byte{7}, 4<<20)
	run := func(name string, size int, request func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(size))
			for b.Loop() {
				if err := request(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	put := func(name string, size int) func() error {
		return func() error {
			_, err := s.Put(b.Context(), name, data[:size], objstore.Condition{})
			return err
		}
	}
	must(s.Put(b.Context(), "a", data, absent))
	viaSDK := ownClient(b)
	run("Read4KiB", 4096, func() error { return s.ReadAt(b.Context(), "a", data[:4096], 0) })
	run("Read4KiBThroughSDK", 4096, func() error { return viaSDK.ReadAt(b.Context(), "a", data[:4096], 0) })
	run("Read4MiB", len(data), func() error { return s.ReadAt(b.Context(), "a", data, 0) })
	run("Put4KiB", 4096, put("b", 4096))
	run("Put4MiB", len(data), put("b", len(data)))
}
