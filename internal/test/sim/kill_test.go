//go:build unix

package sim

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/s3"
)

var kills = flag.Uint64("kills", 0, "how many real processes to kill, half of them on each store (default 24, or 6 with -short)")

const killsPerDatabase, killsPerAudit = 50, 10

func TestRealKills(t *testing.T) {
	each := int(share(*kills, 24, 6)+1) / 2
	t.Run("folder", func(t *testing.T) { massacre(t, t.TempDir(), each) })
	t.Run("MinIO", func(t *testing.T) {
		if testing.Short() {
			t.Skip("it needs a server")
		}
		massacre(t, testserver.MinIO(t), each)
	})
}

// TestRealFrozenWriterOnAFolder lets each replaced writer wake and run until it gives up.
func TestRealFrozenWriterOnAFolder(t *testing.T) {
	a := &arena{T: t, dice: newDice(*first), url: t.TempDir(), acknowledged: map[string]int{}}
	a.hear = a.acknowledge
	for range share(0, 6, 3) {
		sleeper := a.start(writerRole)
		sleeper.awaitWrite()
		sleeper.freeze()
		d, err := db.Open(t.Context(), a.url, nil)
		must(t, err)
		sleeper.signal(syscall.SIGCONT)
		<-sleeper.exited
		a.audit(d, a.promised())
		must(t, d.Close(t.Context()))
	}
}

// An arena is one database, and the real processes that work on it.
type arena struct {
	*testing.T
	dice           dice
	url            string
	started        int
	kills, freezes int
	// hear takes a line that a child has printed, and reports whether it shows a write.
	hear func(line []byte) (wrote bool)

	mu           sync.Mutex
	acknowledged map[string]int // for each stream, its last write that was reported durable
}

func massacre(t *testing.T, root string, kills int) {
	var killed, frozen, audited int
	for n := uint64(0); killed < kills && !t.Failed(); n++ {
		url, err := objstore.Join(root, fmt.Sprint("db", n))
		must(t, err)
		a := &arena{T: t, dice: newDice(*first + n), url: url, acknowledged: map[string]int{}}
		a.hear = a.acknowledge
		audited += a.fight(min(kills-killed, killsPerDatabase))
		killed, frozen = killed+a.kills, frozen+a.freezes
	}
	t.Logf("%d kills, %d freezes, %d acknowledged writes audited", killed, frozen, audited)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fight returns the number of acknowledged writes, all of which it has found.
func (a *arena) fight(kills int) (audited int) {
	writer := a.start(writerRole)
	writer.awaitWrite()
	compactor := a.start(compactorRole)
	for audit := killsPerAudit; a.kills < kills-1 && !a.Failed(); {
		time.Sleep(a.dice.upTo(200 * time.Millisecond))
		switch a.dice.IntN(8) {
		case 0:
			compactor.kill()
			compactor = a.start(compactorRole)
		case 1: // it wakes to find that another has its work
			sleeper := compactor
			sleeper.freeze()
			compactor = a.start(compactorRole)
			time.Sleep(a.dice.upTo(time.Second))
			sleeper.thawAndKill()
		case 2, 3: // it wakes to find that it has been replaced
			sleeper := writer
			sleeper.freeze()
			writer = a.start(writerRole)
			writer.awaitWrite()
			time.Sleep(a.dice.upTo(300 * time.Millisecond))
			sleeper.thawAndKill()
		case 4: // a newcomer dies while it takes over from a live writer
			newcomer := a.start(writerRole)
			time.Sleep(a.dice.upTo(100 * time.Millisecond))
			newcomer.kill()
			fallthrough
		default:
			writer.kill()
			writer = a.start(writerRole)
			writer.awaitWrite()
		}
		if a.kills >= audit {
			acknowledged := a.promised()
			r, err := db.OpenReader(a.Context(), a.url, nil)
			must(a.T, err)
			a.audit(r, acknowledged)
			must(a.T, r.Close(a.Context()))
			audit += killsPerAudit
		}
	}
	writer.kill()
	compactor.kill()

	d, err := db.Open(a.Context(), a.url, &db.Options{MustExist: true})
	must(a.T, err)
	audited = a.audit(d, a.promised())
	must(a.T, d.Close(a.Context()))
	_, err = db.Verify(a.Context(), a.url, nil)
	must(a.T, err)
	return audited
}

func (a *arena) acknowledge(line []byte) bool {
	var stream string
	var n int
	if _, err := fmt.Sscan(string(line), &stream, &n); err != nil {
		a.Errorf("a child said %q", line)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.acknowledged[stream] = n
	return true
}

func (a *arena) promised() map[string]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.acknowledged)
}

// audit checks that each stream is a gap-free prefix of whole batches, none applied
// twice, that includes every write acknowledged.
func (a *arena) audit(r db.Readable, acknowledged map[string]int) (audited int) {
	rows, streams := map[string]string{}, map[string]int{}
	for row, err := range r.Scan(a.Context(), db.Range{}, nil) {
		must(a.T, err)
		rows[string(row.Key)] = string(row.Value)
		if stream, ok := bytes.CutPrefix(row.Key, []byte(countPrefix)); ok {
			n, err := db.DecodeInt64(row.Value)
			must(a.T, err)
			streams[string(stream)] = int(n)
		}
	}
	for stream, n := range acknowledged {
		audited += n
		if streams[stream] < n {
			a.Fatalf("stream %s holds %d writes, but %d were acknowledged", stream, streams[stream], n)
		}
	}
	for stream, n := range streams {
		want := map[string]string{countPrefix + stream: string(db.EncodeInt64(int64(n))), tokenKey(stream, n): ""}
		for i := 1; i <= n; i++ {
			want[rowKey(stream, i)] = rowValue(stream, i)
		}
		for key, value := range want {
			if got, found := rows[key]; !found || got != value {
				a.Fatalf("after %d writes of its stream, %s holds %q (found: %v); want %q", n, key, got, found, value)
			}
			delete(rows, key)
		}
	}
	if len(rows) > 0 {
		a.Fatalf("rows that no prefix of the writes leaves: %.1000s", fmt.Sprint(rows))
	}
	return audited
}

// A child is a real process, which runs this test binary in another role.
type child struct {
	*arena
	cmd           *exec.Cmd
	log           childLog
	wrote, exited chan struct{}
}

// A childLog can be read while the child writes it.
type childLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *childLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *childLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// lastWith returns the last line that has these words. Lines begin with the time.
func (l *childLog) lastWith(words string) (last string) {
	for line := range strings.Lines(l.String()) {
		if strings.Contains(line, words) {
			last = line
		}
	}
	return last
}

func (a *arena) start(role string) *child {
	a.started++
	c := &child{arena: a, wrote: make(chan struct{}), exited: make(chan struct{})}
	self, err := os.Executable()
	must(a.T, err)
	c.cmd = exec.Command(self, a.url, fmt.Sprintf("%04d", a.started), fmt.Sprint(a.dice.Uint64()))
	c.cmd.Env, c.cmd.Stderr = append(os.Environ(), roleVariable+"="+role), &c.log
	_, err = c.cmd.StdinPipe() // the child ends when this does
	must(a.T, err)
	out, err := c.cmd.StdoutPipe()
	must(a.T, err)
	must(a.T, c.cmd.Start())
	a.Cleanup(c.reap)
	go func() {
		defer close(c.exited)
		wrote := sync.OnceFunc(func() { close(c.wrote) })
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if a.hear(lines.Bytes()) {
				wrote()
			}
		}
		_ = c.cmd.Wait() // the state says more
		if c.cmd.ProcessState.ExitCode() > 0 || c.log.lastWith("corrupt") != "" || c.log.lastWith("DATA RACE") != "" {
			a.Errorf("a %s failed:\n%s", role, &c.log)
		}
	}()
	return c
}

// awaitWrite returns when a writer has acknowledged a write, or has ended.
func (c *child) awaitWrite() {
	select {
	case <-c.wrote:
	case <-c.exited:
	case <-time.After(2 * time.Minute):
		c.reap()
		c.Fatalf("a new writer cannot write:\n%s", &c.log)
	}
}

// signal ignores errors, since a writer that has been replaced ends by itself.
func (c *child) signal(s syscall.Signal) { _ = c.cmd.Process.Signal(s) }

func (c *child) reap() {
	c.signal(syscall.SIGKILL)
	<-c.exited
}

// kill counts only a process that was still running.
func (c *child) kill() {
	c.reap()
	if !c.cmd.ProcessState.Exited() {
		c.kills++
	}
}

func (c *child) freeze() {
	c.signal(syscall.SIGSTOP)
	c.freezes++
}

func (c *child) thawAndKill() {
	c.signal(syscall.SIGCONT)
	time.Sleep(c.dice.upTo(100 * time.Millisecond))
	c.kill()
}
