//go:build unix

package main

import (
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
)

// fetch asks a compactor that was started with --listen for a page.
func (p *process) fetch(path string) (status int, body string) {
	p.t.Helper()
	status, body, err := send(http.DefaultClient, "GET", "http://"+p.address()+path, "")
	if err != nil {
		p.t.Fatalf("%v\n%s", err, &p.stderr)
	}
	return status, body
}

func TestOneCompactorServesManyDatabasesAndStopsCleanly(t *testing.T) {
	t.Parallel()
	dirs, config := []string{t.TempDir(), t.TempDir()}, configFile(t, smallTables)
	for _, dir := range dirs {
		load(t, dir, nil, config)
	}
	p := start(t, "compactor", dirs[0], dirs[1], "--listen", "0", config)
	eventually(t, "it is healthy", func() bool {
		status, _ := p.fetch("/healthz")
		return status == http.StatusOK
	})
	for _, dir := range dirs {
		writer, stripe := start(t, "import", dir, "-", config), 0
		worked := regexp.MustCompile(`jobs_total\{[^}]*` + regexp.QuoteMeta(dir) + `"[^}]*\} [1-9]`)
		eventually(t, "the metrics show a job", func() bool {
			writer.send(numberedRows(stripe%8, 8000, 8))
			stripe++
			_, page := p.fetch("/metrics")
			return stripe >= 8 && worked.MatchString(page)
		})
		writer.finish()
	}
	p.signal(syscall.SIGTERM).expect(0)
	for _, dir := range dirs {
		expectNoPin(t, dir)
		expectRows(t, dir, numberedRows(0, 8000, 1))
	}
}

func TestADatabaseThatFailsIsReportedAndTheOthersGoOn(t *testing.T) {
	t.Parallel()
	good, missing := t.TempDir(), t.TempDir()
	run(t, "put", good, "k", "v")
	p := start(t, "compactor", missing, good, "--listen", ":0")
	p.awaitLog("cannot compact this database")
	p.awaitLog("msg=compacting")
	status, page := p.fetch("/healthz")
	if status != http.StatusServiceUnavailable || !strings.Contains(page, good+": ok") || !strings.Contains(page, missing+": failed") {
		t.Errorf("/healthz answers %d:\n%s", status, page)
	}
	p.signal(syscall.SIGINT).expect(0)
}

func TestCompactorsThatAreKilledAtRandomShareTheWorkOnMinIO(t *testing.T) {
	const stripes, total = 20, 20_000
	url, err := objstore.Join(testserver.MinIO(t), "app")
	if err != nil {
		t.Fatal(err)
	}
	config := configFile(t, smallTables)
	writer := importing(t, url, config)
	var compactors [3]*process
	for i := range compactors {
		compactors[i] = start(t, "compactor", url, "--jobs", "1", config)
	}

	// One that has finished a job is killed at a random moment, and replaced.
	random, killed, stripe := rand.New(rand.NewPCG(1, 1)), map[int]int{}, 0
	eventually(t, "each of the three has worked and been killed twice", func() bool {
		writer.send(numberedRows(stripe%stripes, total, stripes))
		stripe++
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		i := random.IntN(len(compactors))
		if p := compactors[i]; !p.running() {
			t.Fatalf("a compactor gave up:\n%s", &p.stderr)
		} else if strings.Contains(p.stderr.String(), "finished jobs") {
			p.kill()
			killed[i]++
			compactors[i] = start(t, "compactor", url, "--jobs", "1", config)
		}
		return stripe >= stripes && min(killed[0], killed[1], killed[2]) >= 2
	})
	writer.finish()
	t.Logf("%d stripes were written, with these kills: %v", stripe, killed)

	for _, p := range compactors {
		p.awaitLog("msg=compacting")
		p.signal(syscall.SIGTERM).expect(0)
	}
	run(t, "compact", url, config)
	run(t, "gc", url)
	expectRows(t, url, numberedRows(0, total, 1))
}
