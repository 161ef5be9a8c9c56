package testserver

import (
	"net/http"
	"strings"
	"testing"
)

// GCS returns the gs:// URL of a bucket on a new fake-gcs-server process.
func GCS(t testing.TB) string {
	t.Helper()
	endpoint := start(t, "fake-gcs-server", "/_internal/healthcheck", nil, func(port, _ string) []string {
		return []string{"-scheme", "http", "-host", "127.0.0.1", "-port", port, "-public-host", "127.0.0.1:" + port, "-backend", "memory", "-log-level", "error"}
	})
	r, err := http.NewRequest(http.MethodPost, endpoint+"/storage/v1/b", strings.NewReader(`{"name":"`+Bucket+`"}`))
	must(t, err)
	send(t, r)
	return UseGCS(t, endpoint)
}

// UseGCS points the environment at endpoint alone, and returns the bucket's URL.
func UseGCS(t testing.TB, endpoint string) string {
	clearEnv(t, "GOOGLE_")
	t.Setenv("STORAGE_EMULATOR_HOST", endpoint)
	t.Setenv("GCE_METADATA_HOST", strings.TrimPrefix(endpoint, "http://"))
	return "gs://" + Bucket
}
