// Package testserver starts object stores on loopback for tests.
//
// Each function returns the URL of an empty bucket, to which objstore.Join adds a
// prefix, and stops its server when the test ends. It also sets the provider's
// environment, for the test and its child processes, so that no SDK finds real
// credentials or looks for a metadata service. Such a test cannot be parallel.
//
// A test whose server is not on PATH is skipped, or fails if
// SLATEKV_REQUIRE_SERVERS is 1. Ceph, which is slow, runs only if SLATEKV_TEST_CEPH is 1.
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

// find returns the path of a program, without which the test cannot run.
func find(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		if os.Getenv("SLATEKV_REQUIRE_SERVERS") == "1" {
			t.Fatalf("%s is not on PATH, and SLATEKV_REQUIRE_SERVERS=1", program)
		}
		t.Skipf("%s is not on PATH", program)
	}
	return path
}

// A process is a server that is killed when its test ends.
type process struct {
	path, dir, log string
	env, args      []string

	cmd    *exec.Cmd
	exited chan struct{}
}

func launch(t testing.TB, program, dir string, env []string, args ...string) *process {
	t.Helper()
	p := &process{path: find(t, program), dir: dir, env: append(os.Environ(), env...), args: args, log: filepath.Join(t.TempDir(), "log")}
	p.run(t)
	t.Cleanup(func() { p.stop(os.Kill) })
	return p
}

// run starts the server, which must not be running.
func (p *process) run(t testing.TB) {
	t.Helper()
	log, err := os.Create(p.log)
	must(t, err)
	defer log.Close()
	cmd, exited := exec.Command(p.path, p.args...), make(chan struct{})
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.dir, p.env, log, log
	dieWithParent(cmd)
	must(t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // it ends by a signal
	}()
}

func (p *process) stop(signal os.Signal) {
	_ = p.cmd.Process.Signal(signal) // fails only if it has ended
	<-p.exited
}

// await returns once a GET of url is answered with less than 500.
func (p *process) await(t testing.TB, url string) {
	t.Helper()
	for deadline := time.After(2 * time.Minute); ; {
		if reply, err := client.Get(url); err == nil {
			reply.Body.Close()
			if reply.StatusCode < 500 {
				return
			}
		}
		select {
		case <-time.After(25 * time.Millisecond):
			continue
		case <-p.exited:
		case <-deadline:
		}
		output, _ := os.ReadFile(p.log)
		t.Fatalf("%s did not start:\n%s", p.path, output)
	}
}

// start runs a server, given its arguments for a port and a folder, and returns
// its base URL once readyPath is answered.
func start(t testing.TB, program, readyPath string, env []string, args func(port, dir string) []string) string {
	t.Helper()
	port, dir := freePort(t), t.TempDir()
	base := "http://127.0.0.1:" + port
	launch(t, program, dir, env, args(port, dir)...).await(t, base+readyPath)
	return base
}

var client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func freePort(t testing.TB) string { return freePorts(t, 1)[0] }

// freePorts returns n different ports.
func freePorts(t testing.TB, n int) (ports []string) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer l.Close()
		ports = append(ports, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

// send makes a request, which must succeed.
func send(t testing.TB, r *http.Request) {
	t.Helper()
	reply, err := client.Do(r)
	must(t, err)
	reply.Body.Close()
	if reply.StatusCode >= 300 {
		t.Fatalf("%s %s: %s", r.Method, r.URL.Path, reply.Status)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
