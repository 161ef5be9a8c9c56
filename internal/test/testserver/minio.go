package testserver

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

const s3User, s3Secret = "testuser", "testsecret"

// MinIO returns the s3:// URL of a bucket on a new minio process.
func MinIO(t testing.TB) string {
	t.Helper()
	url, _ := RestartableMinIO(t)
	return url
}

// RestartableMinIO is [MinIO], with a function that sends the server SIGTERM,
// starts it again on the same data, and returns once it serves.
func RestartableMinIO(t testing.TB) (url string, restart func()) {
	t.Helper()
	env := []string{"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_ROOT_USER=" + s3User, "MINIO_ROOT_PASSWORD=" + s3Secret}
	host, dir, certs := "127.0.0.1:"+freePort(t), t.TempDir(), t.TempDir()
	ready := "http://" + host + "/minio/health/cluster"
	server := launch(t, "minio", dir, env, "server", "--address", host, "--quiet", "--certs-dir", certs, dir)
	server.await(t, ready)
	return newS3Bucket(t, "http://"+host), func() {
		server.stop(syscall.SIGTERM)
		server.run(t)
		server.await(t, ready)
	}
}

// newS3Bucket creates the bucket at endpoint, and returns its URL.
func newS3Bucket(t testing.TB, endpoint string) string {
	t.Helper()
	r, err := http.NewRequest(http.MethodPut, endpoint+"/"+Bucket, nil)
	must(t, err)
	send(t, signed(t, r))
	return useS3(t, endpoint)
}

// StallPut sends the test's MinIO half of a conditional write of key, as a process
// that freezes does, and returns once the server is waiting for the rest. The
// write replaces the version etag, or creates the object if that is empty.
func StallPut(t testing.TB, key, etag string) {
	t.Helper()
	r, err := http.NewRequest(http.MethodPut, os.Getenv("AWS_ENDPOINT_URL")+"/"+Bucket+"/"+key, nil)
	must(t, err)
	if etag == "" {
		r.Header.Set("If-None-Match", "*")
	} else {
		r.Header.Set("If-Match", etag)
	}
	conn, err := net.Dial("tcp", r.URL.Host)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 8\r\nExpect: 100-continue\r\n", r.URL.Path, r.URL.Host)
	must(t, signed(t, r).Header.Write(conn))
	fmt.Fprint(conn, "\r\nhalf")
	if status, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, " 100 ") {
		t.Fatalf("half a write of %s got %q", key, status)
	}
}

func signed(t testing.TB, r *http.Request) *http.Request {
	const unsigned = "UNSIGNED-PAYLOAD"
	r.Header.Set("X-Amz-Content-Sha256", unsigned)
	creds := aws.Credentials{AccessKeyID: s3User, SecretAccessKey: s3Secret}
	must(t, v4.NewSigner().SignHTTP(t.Context(), creds, r, unsigned, "s3", "us-east-1", time.Now()))
	return r
}

// useS3 points the environment at endpoint alone, and returns the bucket's URL.
func useS3(t testing.TB, endpoint string) string {
	clearEnv(t, "AWS_")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_ACCESS_KEY_ID", s3User)
	t.Setenv("AWS_SECRET_ACCESS_KEY", s3Secret)
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	return "s3://" + Bucket + "?endpoint=" + endpoint
}

// clearEnv unsets, for the length of the test, the variables that start with prefix.
func clearEnv(t testing.TB, prefix string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, prefix) {
			t.Setenv(name, "")
			must(t, os.Unsetenv(name))
		}
	}
}
