package result

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// maxFileSize holds several days of per-second series.
const maxFileSize = 512 << 20

// errNotResult marks JSON that some other program wrote.
var errNotResult = errors.New("it names no workload, so it is not a result")

// Save writes the run to dir/WORKLOAD.json, and creates dir if need be.
func (r *Run) Save(dir string) error {
	name := r.Workload + ".json"
	if r.Workload == "" || filepath.Base(name) != name {
		return fmt.Errorf("save a result: the workload's name %q cannot name a file", r.Workload)
	}
	data, err := json.MarshalIndent(r, "", " ")
	if err == nil {
		err = os.MkdirAll(dir, 0o750)
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, name), append(data, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("save the result of %s: %w", r.Workload, err)
	}
	return nil
}

// Load reads one result file, or all those in a folder in the order that they ran.
// It fails if there is none.
func Load(path string) ([]*Run, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("read results: %w", err)
	}
	if !info.IsDir() {
		run, err := loadFile(path)
		if err != nil {
			return nil, err
		}
		return []*Run{run}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("read results: %w", err)
	}
	var runs []*Run
	for _, entry := range entries {
		if entry.IsDir() || filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		switch run, err := loadFile(filepath.Join(path, entry.Name())); {
		case err == nil:
			runs = append(runs, run)
		case !errors.Is(err, errNotResult):
			return nil, err
		}
	}
	if len(runs) == 0 {
		return nil, fmt.Errorf("%s holds no results; name a folder that `slatebench run --out` wrote", path)
	}
	slices.SortStableFunc(runs, func(a, b *Run) int { return a.Started.Compare(b.Started) })
	return runs, nil
}

func loadFile(path string) (*Run, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read a result: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.Size() > maxFileSize {
		return nil, fmt.Errorf("read the result %s: it is over the limit of %d MiB", path, maxFileSize>>20)
	}
	var run Run
	err = json.NewDecoder(io.LimitReader(f, maxFileSize)).Decode(&run)
	if err == nil {
		err = run.check()
	}
	if err != nil {
		return nil, fmt.Errorf("read the result %s: %w", path, err)
	}
	return &run, nil
}

func (r *Run) check() error {
	if r.Workload == "" {
		return errNotResult
	}
	for _, t := range r.Tables {
		for _, row := range t.Rows {
			if len(row.Values) != len(t.Columns) {
				return fmt.Errorf("row %q of table %q has %d values for %d columns", row.Label, t.Title, len(row.Values), len(t.Columns))
			}
		}
	}
	return nil
}
