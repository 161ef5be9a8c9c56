package report

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"io"
	"os"
	"path/filepath"

	"github.com/slatekv/slatekv/internal/bench/result"
)

//go:embed page.html page.css page.js
var assets embed.FS

// A suite is the results in one folder. To a reader of the report it is one "run".
type suite struct {
	Name string
	Runs []*result.Run
}

// Rebuild reads the results in dirs, writes report.html and report.csv into the folder
// out, and returns the page's path.
func Rebuild(out string, dirs ...string) (string, error) {
	suites, err := loadSuites(dirs)
	if err != nil {
		return "", err
	}
	page := filepath.Join(out, "report.html")
	if err := save(page, suites, writePage); err != nil {
		return "", err
	}
	return page, save(filepath.Join(out, "report.csv"), suites, writeCSV)
}

// loadSuites names each suite after its folder alone, to keep local paths out of a page.
func loadSuites(dirs []string) ([]suite, error) {
	if len(dirs) == 0 {
		return nil, errors.New("a report needs at least one folder of results")
	}
	var suites []suite
	taken := map[string]bool{}
	for _, dir := range dirs {
		runs, err := result.Load(dir)
		if err != nil {
			return nil, err
		}
		if abs, err := filepath.Abs(dir); err == nil {
			dir = abs
		}
		name := filepath.Base(dir)
		for n := 2; taken[name]; n++ {
			name = fmt.Sprintf("%s (%d)", filepath.Base(dir), n)
		}
		taken[name] = true
		suites = append(suites, suite{name, runs})
	}
	return suites, nil
}

// save leaves an older file as it was if the new one cannot be rendered.
func save(path string, suites []suite, write func(io.Writer, []suite) error) error {
	var content bytes.Buffer
	err := write(&content, suites)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o750)
	}
	if err == nil {
		err = os.WriteFile(path, content.Bytes(), 0o644)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func writePage(w io.Writer, suites []suite) error {
	page, err := template.New("page.html").Funcs(template.FuncMap{
		"sheets":    sheets,
		"headlines": headlines,
		"verdict":   judge,
		"findings":  findings,
		"setup":     setup,
		"label":     label,
		"number":    number,
	}).ParseFS(assets, "page.*")
	if err != nil {
		return err
	}
	return page.Execute(w, suites)
}
