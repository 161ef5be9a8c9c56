package report

import (
	"context"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
)

// visitor uses the page as a reader would, and logs what is on the screen at each step.
const visitor = `<script>(async () => {
  const onScreen = (selector) => [...document.querySelectorAll(selector)].filter((e) => e.checkVisibility());
  const moved = () => new Promise((done) => addEventListener("hashchange", done, { once: true }));
  const look = () => console.log("SEEN " + JSON.stringify({
    Title: onScreen("h1").map((e) => e.firstChild.data.trim()).join(),
    Rate: onScreen(".headlines dd")[0]?.textContent,
    Chart: onScreen(".charted figcaption b")[0]?.textContent,
    Tables: onScreen("table").length,
    Charts: onScreen("svg").filter((e) => e.clientWidth > 200 && e.querySelector("path.line0")).length,
  }));
  look();
  onScreen("nav a").find((a) => a.textContent.startsWith("balanced")).click();
  await moved();
  look();
  onScreen(".charted tbody tr")[1].click();
  look();
  const run = document.getElementById("run");
  run.selectedIndex = 1;
  run.dispatchEvent(new Event("change"));
  await moved();
  look();
})()</script>`

type sight struct {
	Title, Rate, Chart string
	Tables, Charts     int
}

func TestThePageWorksInABrowser(t *testing.T) {
	const markup = `"'></script></svg><script>console.error("injected")</script><img src=x onerror=console.error("injected")>`
	page, err := Rebuild(t.TempDir(),
		folder(t, "before & #1", sample("balanced", 1000), withText(sample("marked-up", 1), markup)),
		folder(t, "after", sample("balanced", 2000), sample("idle", 0)))
	if err != nil {
		t.Fatal(err)
	}
	html, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	// The visited copy is alone in its folder, so it can lean on no other file.
	visited := filepath.Join(t.TempDir(), "visited.html")
	if err := os.WriteFile(visited, append(html, visitor...), 0o600); err != nil {
		t.Fatal(err)
	}

	var got []sight
	for _, message := range console(t, visited) {
		var s sight
		if seen, ok := strings.CutPrefix(message, "SEEN "); !ok || json.Unmarshal([]byte(seen), &s) != nil {
			t.Errorf("the console says: %s", message)
		}
		got = append(got, s)
	}
	want := []sight{
		{Title: "All workloads", Tables: 1},
		{"balanced", "1,000", "get", 10, 9},
		{"balanced", "1,000", "put", 10, 9},
		{"balanced", "2,000", "get", 10, 9},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("saw %+v, want %+v", got, want)
	}
}

// console opens a file in a Chromium that can resolve no host, and returns the
// console's messages. They include script errors and all that the page's policy refused.
func console(t *testing.T, path string) []string {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("SLATEKV_REQUIRE_SERVERS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("chromium is not on PATH")
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--user-data-dir=" + t.TempDir(), "--window-size=1440,900", "--enable-logging=stderr",
		"--virtual-time-budget=5000", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var log strings.Builder
	browser := exec.CommandContext(ctx, chromium, append(args, (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String())...)
	browser.Stderr, browser.WaitDelay = &log, 10*time.Second
	if err := browser.Run(); err != nil {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}
	var messages []string
	for _, m := range regexp.MustCompile(`(?s):CONSOLE[^\]]*\] "(.*?)", source:`).FindAllStringSubmatch(log.String(), -1) {
		messages = append(messages, m[1])
	}
	return messages
}
