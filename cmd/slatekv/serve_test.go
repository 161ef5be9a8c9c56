//go:build unix

package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/internal/test/testserver"
)

// address returns where a process that was started with --listen serves.
func (p *process) address() string {
	p.t.Helper()
	p.awaitLog("serving")
	address := regexp.MustCompile(`serving.*?address\W+(127\.0\.0\.1:\d+)`).FindStringSubmatch(p.stderr.String())
	if address == nil {
		p.t.Fatalf("it is not on loopback:\n%s", &p.stderr)
	}
	return address[1]
}

// send makes a request. The headers are names and values in turn.
func send(client *http.Client, method, url, body string, headers ...string) (status int, reply string, err error) {
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(r)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func TestTheManualsClientsRunAsShown(t *testing.T) {
	t.Parallel()
	const usual = "127.0.0.1:7480"
	if help := run(t, "serve", "--help"); !strings.Contains(help, `(default "`+usual+`")`) {
		t.Fatalf("the manual's address is not the default:\n%s", help)
	}
	manual, proto := readFile(t, "../../docs/serve.md"), readFile(t, "../../proto/slatekv/v1/kv.proto")
	for language, c := range map[string]struct {
		program, want string
		check         []string // arguments that succeed if it has its libraries
	}{
		"bash":   {"sh", `hello{"rows":[{"key":"Z3JlZXRpbmcvZW4=","value":"aGVsbG8="}]}`, []string{"-c", "command -v curl && command -v openssl"}},
		"python": {"python3", "stock 9", []string{"-c", "import grpc, grpc_tools"}},
		"js":     {"node", "jobs/1 resize", []string{"-e", "require('@grpc/grpc-js'); require('@grpc/proto-loader')"}},
	} {
		t.Run(language, func(t *testing.T) {
			if out, err := exec.Command(c.program, c.check...).CombinedOutput(); err != nil && os.Getenv("SLATEKV_REQUIRE_SERVERS") == "1" {
				t.Fatalf("%v\n%s", err, out)
			} else if err != nil {
				t.Skipf("%s %q fails", c.program, c.check)
			}
			dir := t.TempDir()
			p := start(t, "serve", filepath.Join(dir, "data"), "--listen", "0")
			script := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(manual)[1]
			script = regexp.MustCompile(`[\w.]+:\d{4}`).ReplaceAllStringFunc(script, func(address string) string {
				if address != usual {
					t.Fatalf("%s is not this test's server", address)
				}
				return p.address()
			})
			for name, text := range map[string]string{"kv.proto": proto, "client": script} {
				if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			client := exec.CommandContext(t.Context(), c.program, "client")
			client.Dir, client.Env = dir, append(os.Environ(), "no_proxy=127.0.0.1")
			got, err := client.CombinedOutput()
			if err != nil || strings.ReplaceAll(strings.TrimSpace(string(got)), ", ", ",") != c.want {
				t.Errorf("got %s (%v), want %s", got, err, c.want)
			}
			p.signal(syscall.SIGTERM).expect(0)
		})
	}
}

func TestTheManifestOfThreeNodesFitsTheCommand(t *testing.T) {
	const token = "a-token-that-no-log-may-hold"
	dir := t.TempDir()
	cert, key := testserver.Certificate(t)
	if err := os.WriteFile(filepath.Join(dir, "token"), []byte(token+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	container := containerOf(t, "serve.yaml", "0.0.0.0:7480", "127.0.0.1:0", "$(POD_IP)]:7481", "127.0.0.1]:0", "s3://bucket/app", dir+"/data",
		"/token/token", dir+"/token", "/tls/tls.crt", cert, "/tls/tls.key", key, "delay=5s", "delay=10ms")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, cert)))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	expect := func(p *process, want int, method, path string, headers ...string) {
		t.Helper()
		if status, text, err := send(client, method, "https://"+p.address()+path, "", headers...); status != want {
			t.Errorf("%s %s: got %d %q, %v; want %d", method, path, status, text, err, want)
		}
	}

	nodes := []*process{start(t, container.Args...), start(t, container.Args...), start(t, container.Args...)}
	expect(nodes[0], http.StatusNoContent, "PUT", "/kv/k", "Authorization", "Bearer "+token)
	for _, p := range nodes {
		expect(p, http.StatusOK, "GET", "/kv/k", "Authorization", "Bearer "+token)
		expect(p, http.StatusUnauthorized, "GET", "/kv/k")
		expect(p, http.StatusOK, "GET", container.Readiness.HTTPGet.Path)
		expect(p, http.StatusOK, "GET", container.Liveness.HTTPGet.Path)
	}
	for _, p := range nodes {
		p.signal(syscall.SIGTERM).expect(0, `"msg":"draining"`)
		if strings.Contains(p.stderr.String(), token) {
			t.Error("the log holds the token")
		}
	}
}

// Each write is retried with its id on the next node until one answers, as a client would.
func TestNodesThatAreStoppedAndKilledApplyEachWriteOnce(t *testing.T) {
	t.Parallel()
	dir, config := t.TempDir(), configFile(t, `merge_operator = "append"`)
	var nodes [3]*process
	var addresses [len(nodes)]atomic.Value
	launch := func(i int) {
		nodes[i] = start(t, "serve", dir, "--listen", "0", config)
		addresses[i].Store("http://" + nodes[i].address())
	}
	for i := range nodes {
		launch(i)
	}
	var writes atomic.Int64
	var stop atomic.Bool
	var clients sync.WaitGroup
	for node := range nodes {
		clients.Go(func() {
			for !stop.Load() {
				write := `{"requestId": "` + strconv.FormatInt(writes.Add(1), 10) + `", "changes": [{"merge": {"key": "aw==", "value": "eA=="}}]}`
				for status := 0; status != http.StatusOK && t.Context().Err() == nil; node++ {
					url := addresses[node%len(nodes)].Load().(string) + "/slatekv.v1.KV/Write"
					status, _, _ = send(http.DefaultClient, "POST", url, write, "Content-Type", "application/json")
				}
			}
		})
	}
	t.Cleanup(func() { stop.Store(true) })
	progress := func() {
		goal := writes.Load() + 20
		eventually(t, "writes go on", func() bool { return writes.Load() >= goal })
	}
	for round := range 2 * len(nodes) {
		progress()
		i := round % len(nodes)
		addresses[i].Store(addresses[(i+1)%len(nodes)].Load()) // its port may soon be somebody else's
		if round < len(nodes) {
			nodes[i].signal(syscall.SIGTERM).expect(0)
		} else {
			nodes[i].kill()
		}
		launch(i)
	}
	progress()
	stop.Store(true)
	clients.Wait()
	for _, p := range nodes {
		if _, value := p.fetch("/kv/k"); int64(len(value)) != writes.Load() {
			t.Errorf("%d writes were applied %d times", writes.Load(), len(value))
		}
	}
}

func TestServeReplacesALiveWriterOnlyWhenTold(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	importing(t, dir, configFile(t, quickPolls))
	start(t, "serve", dir, "--listen", "0").expect(2, "--takeover")
	start(t, "serve", dir, "--listen", "0", "--takeover").awaitLog("role=writer")
}
