// Package docs checks the manual against the repository.
package docs

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

const root = ".."

// A page is what the tests need of a Markdown file.
type page struct{ snippets, links, anchors []string }

var notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)

func parse(t *testing.T, path string) (p page) {
	t.Helper()
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	if err := ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if string(node.Language(source)) == "go" {
				p.snippets = append(p.snippets, string(node.Lines().Value(source)))
			}
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			title := notInAnchors.ReplaceAllString(string(node.Lines().Value(source)), "")
			p.anchors = append(p.anchors, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
		}
		return ast.WalkContinue, nil
	}); err != nil {
		t.Fatal(err)
	}
	return p
}

// files returns the paths in the repository that end in suffix.
func files(t *testing.T, suffix string) (paths []string) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && (entry.Name() == "testdata" || entry.Name()[0] == '.'):
			return fs.SkipDir
		case strings.HasSuffix(path, suffix):
			paths = append(paths, path)
		}
		return nil
	})
	if err != nil || len(paths) == 0 {
		t.Fatalf("no %s files: %v", suffix, err)
	}
	return paths
}

// squeezed returns whole lines of code, without blank ones and with uniform spacing.
func squeezed(code string) string {
	var out strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			out.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return out.String() + "\n"
}

func TestEveryGoSnippetComesFromATestOrAnExample(t *testing.T) {
	var tested []string
	for _, path := range files(t, ".go") {
		if strings.HasSuffix(path, "_test.go") || strings.HasPrefix(path, filepath.Join(root, "examples")) {
			code, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			tested = append(tested, squeezed(string(code)))
		}
	}
	for _, path := range files(t, ".md") {
		for _, snippet := range parse(t, path).snippets {
			want := squeezed(snippet)
			if !slices.ContainsFunc(tested, func(code string) bool { return strings.Contains(code, want) }) {
				t.Errorf("%s: these lines are in no test, and in no program under examples:\n%s", path, snippet)
			}
		}
	}
}

func TestEveryRelativeLinkLeadsSomewhere(t *testing.T) {
	for _, path := range files(t, ".md") {
		for _, link := range parse(t, path).links {
			u, err := url.Parse(link)
			if err != nil {
				t.Errorf("%s: %v", path, err)
				continue
			} else if u.IsAbs() {
				continue
			}
			target := path
			if u.Path != "" {
				target = filepath.Join(filepath.Dir(path), u.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: the link to %s is broken", path, link)
			} else if u.Fragment != "" && filepath.Ext(target) == ".md" && !slices.Contains(parse(t, target).anchors, u.Fragment) {
				t.Errorf("%s: the link to %s names no heading", path, link)
			}
		}
	}
}
