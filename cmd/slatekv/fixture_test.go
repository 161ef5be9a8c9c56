package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// numberedRows returns every step'th row in [from, to), as export prints them.
func numberedRows(from, to, step int) (text []byte) {
	for i := from; i < to; i += step {
		text = fmt.Appendf(text, `{"key":"k%07d","value":"%x"}`+"\n", i, sha256.Sum256(fmt.Append(nil, i)))
	}
	return text
}

// stored returns the names of the files of one kind, such as "pins", in a folder
// store. The empty kind is every file.
func stored(dir, kind string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && (kind == "" || strings.Contains(name, "/"+kind+"/")) {
			names = append(names, name)
		}
		return nil // a running process may remove files meanwhile
	})
	return names
}

// Settings for configFile.
const (
	quickPolls = `poll_interval = "50ms"`
	noHistory  = `retention = "-1s"`
	retention  = `retention = "1h"`
	// smallTables makes a few thousand rows enough for many flushes and jobs.
	smallTables = `
memory = "4MiB"
memtable_size = "128KiB"
flush_interval = "10ms"
poll_interval = "100ms"
compactor_poll_interval = "50ms"
compactor_lease = "2s"`
)

// configFile returns the flag for a settings file.
func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "slatekv.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--config=" + path
}

// A transcript is output that can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// A process is a running slatekv, which is killed when the test ends.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr transcript
	ended          chan struct{}
}

func start(t testing.TB, args ...string) *process { return startTo(t, nil, args...) }

// startTo is like start, but sends standard output to a file if one is given.
func startTo(t testing.TB, stdout *os.File, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command("slatekv", args...), ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	if stdout != nil {
		p.cmd.Stdout = stdout
	}
	var err error
	if p.stdin, err = p.cmd.StdinPipe(); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // ProcessState has the outcome
		close(p.ended)
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.ended
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// send writes to the process's input. If the process has ended, expect says how.
func (p *process) send(input []byte) *process {
	_, _ = p.stdin.Write(input)
	return p
}

func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(5 * time.Minute):
		p.t.Fatalf("%s does not end\n%s", p.cmd.Args, &p.stderr)
	}
	return p.cmd.ProcessState.ExitCode()
}

// expect waits for an exit code and the phrases on standard error, and returns the output.
func (p *process) expect(code int, phrases ...string) string {
	p.t.Helper()
	if got := p.wait(); got != code {
		p.t.Fatalf("%s: exit code %d, want %d\n%s", p.cmd.Args, got, code, &p.stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(p.stderr.String(), phrase) {
			p.t.Fatalf("%s does not say %q:\n%s", p.cmd.Args, phrase, &p.stderr)
		}
	}
	return p.stdout.String()
}

// finish ends the input, and returns the output of a process that must succeed.
func (p *process) finish() string {
	p.t.Helper()
	_ = p.stdin.Close() // Wait may have closed it
	return p.expect(0)
}

// awaitLog waits until the process has logged the phrase.
func (p *process) awaitLog(phrase string) {
	p.t.Helper()
	eventually(p.t, "the log says "+phrase, func() bool {
		running := p.running()
		said := strings.Contains(p.stderr.String(), phrase)
		if !said && !running {
			p.t.Fatalf("%s ended without saying %q:\n%s", p.cmd.Args, phrase, &p.stderr)
		}
		return said
	})
}

func run(t testing.TB, args ...string) string {
	t.Helper()
	return start(t, args...).finish()
}

func load(t testing.TB, url string, rows []byte, flags ...string) {
	t.Helper()
	start(t, append([]string{"import", url, "-"}, flags...)...).send(rows).finish()
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func expectRows(t testing.TB, url string, want []byte) {
	t.Helper()
	if got := run(t, "export", url); got != string(want) {
		t.Fatalf("%s exports %d rows that differ from the %d expected", url, strings.Count(got, "\n"), bytes.Count(want, []byte("\n")))
	}
	run(t, "verify", url)
}
