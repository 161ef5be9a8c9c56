//go:build unix

package main

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"
)

func (p *process) signal(s syscall.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatalf("%s: %v\n%s", p.cmd.Args, err, &p.stderr)
	}
	return p
}

// startPiped starts a command whose output nobody reads but the caller.
func startPiped(t *testing.T, args ...string) (*process, *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	t.Cleanup(func() { r.Close() })
	return startTo(t, w, args...), r
}

func expectNoPin(t *testing.T, dir string) {
	t.Helper()
	if pins := stored(dir, "pins"); len(pins) > 0 {
		t.Fatalf("left behind: %q", pins)
	}
}

// importing starts an import from a pipe, and waits until its first ten rows can be read.
func importing(t *testing.T, url string, flags ...string) *process {
	p := start(t, append([]string{"import", url, "-"}, flags...)...).send(numberedRows(0, 10, 1))
	eventually(t, "the rows so far are durable", func() bool {
		if !p.running() {
			t.Fatalf("the import has ended: %s", &p.stderr)
		}
		return start(t, "get", url, "k0000009").wait() == 0
	})
	return p
}

func TestAStoppedExportLeavesNoPin(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	load(t, dir, numberedRows(0, 20_000, 1))
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE} {
		p, out := startPiped(t, "export", dir)
		if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
			t.Fatal(err)
		}
		if len(stored(dir, "pins")) == 0 {
			t.Fatal("an export that waits on a full pipe has no pin")
		}
		if s == syscall.SIGPIPE {
			out.Close()
			p.expect(2)
			if p.stderr.String() != "" {
				t.Errorf("a closed pipe is no news, but export said %s", &p.stderr)
			}
		} else {
			p.signal(s).expect(2, "interrupted")
		}
		expectNoPin(t, dir)
	}
}

func TestTailFollowsFromNowUntilItIsStopped(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, "put", dir, "earlier", "0")
	tail := start(t, "tail", dir, configFile(t, quickPolls))
	tail.awaitLog("following")
	run(t, "put", dir, "a", "two\nlines")
	run(t, "delete", dir, "a")
	run(t, "delete-range", dir, "b", "c")
	eventually(t, "tail shows three changes", func() bool { return strings.Count(tail.stdout.String(), "\n") >= 3 })

	var numbers, changes []string
	for line := range strings.Lines(tail.stdout.String()) {
		number, change, _ := strings.Cut(line, "\t")
		numbers, changes = append(numbers, number), append(changes, change)
	}
	if got, want := strings.Join(changes, ""), "put\ta\ttwo\\nlines\ndelete\ta\ndelete-range\tb\tc\n"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	tail.signal(syscall.SIGINT).expect(0)
	expectNoPin(t, dir)
}

func TestTailResumesAndNoticesAClosedPipeWhileIdle(t *testing.T) {
	t.Parallel()
	dir, retain := t.TempDir(), configFile(t, retention)
	load(t, dir, numberedRows(0, 1, 1), retain)
	run(t, "put", dir, "b", "2")
	tail, out := startPiped(t, "tail", dir, "--after", "1", "--json")
	if line, _ := bufio.NewReader(out).ReadString('\n'); !strings.HasSuffix(line, `"op":"put","key":"b","value":"2"}`+"\n") {
		t.Fatalf("got %q\n%s", line, &tail.stderr)
	}
	out.Close()
	tail.expect(2)
	expectNoPin(t, dir)
}

func TestAnInterruptedImportSaysWhatItWrote(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := importing(t, dir).send([]byte(`{"key":"half of a li`))
	p.signal(syscall.SIGINT).expect(2, "interrupted", "Written and durable: 10 rows, up to and including line 10. Nothing after that was written\n")
	expectNoPin(t, dir)
	expectRows(t, dir, numberedRows(0, 10, 1))
}

func TestOnlyTakeoverDisturbsALiveWriter(t *testing.T) {
	t.Parallel()
	dir, other := t.TempDir(), t.TempDir()
	writer := importing(t, dir, configFile(t, quickPolls))
	for _, args := range [][]string{{"put", dir, "k", "v"}, {"delete", dir, "k"}, {"delete-range", dir, "a", "z"}, {"import", dir, "-"}, {"destroy", dir, "--yes"}} {
		start(t, args...).expect(2, "live writer, whose lease ends at 2", "--takeover")
	}
	for _, args := range [][]string{
		{"scan", dir}, {"verify", dir}, {"checkpoint", "create", dir}, {"clone", dir, other + "/clone"},
		{"backup", dir, other + "/backup"}, {"compact", dir, "--full"}, {"gc", dir},
	} {
		run(t, args...)
	}
	if info := run(t, "info", dir); !strings.Contains(info, "live, with a lease until") {
		t.Errorf("info shows no writer:\n%s", info)
	}
	writer.send(numberedRows(10, 11, 1))
	eventually(t, "the writer has gone on", func() bool { return start(t, "get", dir, "k0000010").wait() == 0 })

	run(t, "delete", dir, "k", "--takeover")
	writer.expect(2, "fenced", "Written and durable: 11 rows")
	expectRows(t, dir, numberedRows(0, 11, 1))
	expectRows(t, other+"/clone", numberedRows(0, 10, 1))
	expectRows(t, other+"/backup", numberedRows(0, 10, 1))
}

func TestOnAFolderADeadWriterIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	importing(t, dir).kill()
	load(t, dir, numberedRows(10, 20, 1))
	expectRows(t, dir, numberedRows(0, 20, 1))
}
