//go:build unix

package main

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"
)

func readFile(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualsSessionsRunAsShown(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sessions := regexp.MustCompile("(?s)```console(\n.*?)```").FindAllStringSubmatch(readFile(t, "../../docs/cli.md"), -1)
	if len(sessions) == 0 {
		t.Fatal("the manual has no sessions")
	}
	for _, session := range sessions {
		for _, step := range strings.Split(session[1], "\n$ ")[1:] {
			line, want, _ := strings.Cut(strings.TrimSpace(step), "\n")
			shell := exec.CommandContext(t.Context(), "sh", "-c", line)
			shell.Dir = dir
			got, err := shell.CombinedOutput()
			pattern := `\A` + strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, `.*`) + `\n?\z`
			if err != nil || !regexp.MustCompile(pattern).Match(got) {
				t.Fatalf("$ %s\n%s\n(%v), but the manual shows\n%s", line, got, err, want)
			}
		}
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	manual := readFile(t, "../../docs/cli.md")
	var check func(path ...string)
	check = func(path ...string) {
		name := strings.Join(append([]string{"slatekv"}, path...), " ")
		usage := run(t, append(path, "--help")...)
		if !strings.Contains(usage, "Examples:\n  "+name) || !strings.Contains(manual, name) {
			t.Errorf("%s needs an example in its help, and one in the manual", name)
		}
		_, commands, _ := strings.Cut(usage, "Examples:")
		for _, listed := range regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z]`).FindAllStringSubmatch(commands, -1) {
			if listed[1] != "help" && listed[1] != "completion" {
				check(append(path, listed[1])...)
			}
		}
	}
	check()
}

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type container struct {
	Args      []string
	Env       []struct{ Name, Value string }
	Readiness probe `yaml:"readinessProbe"`
	Liveness  probe `yaml:"livenessProbe"`
}

// containerOf reads the Deployment in a manifest, with old strings replaced by new ones in
// turn, and sets its environment.
func containerOf(t *testing.T, file string, oldNew ...string) container {
	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers [1]container }
			}
		}
	}
	_, text, _ := strings.Cut(readFile(t, "../../deploy/"+file), "\n---\n")
	if err := yaml.Unmarshal([]byte(strings.NewReplacer(oldNew...).Replace(text)), &deployment); err != nil {
		t.Fatal(err)
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	for _, arg := range container.Args {
		if strings.Contains(arg, "://") || strings.Contains(arg, "0.0.0.0") || strings.Contains(arg, "$(") {
			t.Fatalf("%s would leave this machine", arg)
		}
	}
	for _, variable := range container.Env {
		t.Setenv(variable.Name, variable.Value)
	}
	return container
}

func TestTheKubernetesManifestFitsTheCommand(t *testing.T) {
	dir := t.TempDir()
	container := containerOf(t, "compactor.yaml", "0.0.0.0:9090", "127.0.0.1:0", "s3://bucket/app", dir)
	run(t, "put", dir, "k", "v")
	p := start(t, container.Args...)
	p.awaitLog(`"msg":"compacting"`)
	for _, probe := range []probe{container.Readiness, container.Liveness} {
		if status, page := p.fetch(probe.HTTPGet.Path); status != http.StatusOK {
			t.Errorf("%s answers %d: %s", probe.HTTPGet.Path, status, page)
		}
	}
	p.signal(syscall.SIGTERM).expect(0)
}
