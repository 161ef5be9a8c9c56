// Package testserver starts object stores on loopback for tests.
//
// Each function returns the URL of an empty bucket, to which objstore.Join adds a
// prefix, and stops its server when the test ends. It also sets the provider's
// environment, for the test and its child processes, so that no SDK finds real
// credentials or looks for a metadata service. Such a test cannot be parallel.
//
// A test whose server is not on PATH is skipped, or fails if
// SLATEKV_REQUIRE_SERVERS is 1.
package testserver

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// Bucket is the name of the bucket on every server.
const Bucket = "slatekv-test"

// start runs a server, given its arguments for a port and a folder, and returns
// its base URL once a GET of readyPath is answered with less than 500.
func start(t testing.TB, program, readyPath string, env []string, args func(port, dir string) []string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		if os.Getenv("SLATEKV_REQUIRE_SERVERS") == "1" {
			t.Fatalf("%s is not on PATH, and SLATEKV_REQUIRE_SERVERS=1", program)
		}
		t.Skipf("%s is not on PATH", program)
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	port, dir := freePort(t), t.TempDir()
	cmd := exec.Command(path, args(port, dir)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(os.Environ(), env...), log, log
	dieWithParent(cmd)
	must(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it ends by being killed
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})

	base := "http://127.0.0.1:" + port
	for deadline := time.After(2 * time.Minute); ; {
		if reply, err := client.Get(base + readyPath); err == nil {
			if reply.Body.Close(); reply.StatusCode < 500 {
				return base
			}
		}
		select {
		case <-time.After(25 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		}
		output, _ := os.ReadFile(log.Name())
		t.Fatalf("%s did not start:\n%s", program, output)
	}
}

var client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func freePort(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer l.Close()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

// createBucket sends r, which must succeed.
func createBucket(t testing.TB, r *http.Request) {
	t.Helper()
	reply, err := client.Do(r)
	must(t, err)
	if reply.Body.Close(); reply.StatusCode >= 300 {
		t.Fatalf("create the bucket: %s", reply.Status)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
