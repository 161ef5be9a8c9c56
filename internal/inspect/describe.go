package inspect

import (
	"context"
	"slices"

	"github.com/slatekv/slatekv/internal/checkpoint"
	"github.com/slatekv/slatekv/internal/compact"
	"github.com/slatekv/slatekv/internal/feed"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/internal/pin"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/manifest"
)

// Describe reads the manifest and the pins of the database at s, which may be unfinished.
func Describe(ctx context.Context, s *site.Site) (Database, error) {
	state, err := s.Find(ctx)
	if err != nil {
		return Database{}, err
	} else if state.Status == manifest.Destroyed {
		return Database{}, site.CheckLive(state)
	}
	pins, err := pin.List(ctx, s.Store, state.ID)
	return describe(s, state, pins), err
}

// CheckpointOf describes an entry of the manifest.
func CheckpointOf(c manifest.Checkpoint) Checkpoint {
	return Checkpoint{Name: c.Name, Seq: c.Seq, Created: c.Created.Std(), Expires: c.Expires.Std(), Clone: checkpoint.Held(&c)}
}

// Checkpoints describes those of state that are in force.
func Checkpoints(s *site.Site, state *manifest.State) []Checkpoint {
	list := []Checkpoint{}
	for _, c := range checkpoint.List(s, state) {
		list = append(list, CheckpointOf(c))
	}
	return list
}

func describe(s *site.Site, state *manifest.State, pins []*pin.Stored) Database {
	set := state.Settings
	d := Database{
		URL: s.URL(), ID: state.ID, Format: state.Format, Version: state.Version, Backup: state.Origin.Backup, Locked: state.Locked(),
		Status:  map[manifest.Status]string{manifest.Live: "live", manifest.Building: "building", manifest.Destroyed: "destroyed"}[state.Status],
		Flushed: state.Flushed, Oldest: feed.Oldest(state), Merges: len(state.Merges), Checkpoints: Checkpoints(s, state),
		Runs: []Run{}, Compactors: []Process{}, Readers: []Process{}, Ancestors: []Ancestor{},
		Settings: Settings{
			MergeOperator: set.Operator, StoredOperator: set.OperatorHash != layout.ID{}, CompactionFilter: set.Filter,
			PrefixExtractor: set.Prefixes, KeyID: set.KeyID, Compression: !set.Uncompressed, BlockSize: set.BlockSize,
			TableSize: set.TableSize, Retention: set.Retention, WALStore: set.WALStore, Generation: state.Generation,
		},
	}
	d.measure(state)
	d.listProcesses(state, pins)
	return d
}

func (d *Database) measure(state *manifest.State) {
	var largest int64
	owned := map[layout.ID]int{}
	for i, run := range state.Runs {
		r := Run{ID: run.ID, Tables: len(run.Tables), Merging: state.Merging(i)}
		for _, t := range run.Tables {
			bytes := t.Bytes(kv.Range{})
			r.Rows, r.Bytes = r.Rows+int64(float64(t.Rows)*t.Share(kv.Range{})), r.Bytes+bytes
			if owned[t.ID.Owner]++; t.ID.Owner != state.ID {
				d.SharedBytes += bytes
			}
		}
		if n := len(run.Tables); n > 0 {
			r.Keys = keysOf(run.Tables[0].Range().Hull(run.Tables[n-1].Range()))
		}
		d.Runs, largest = append(d.Runs, r), max(largest, r.Bytes)
		d.Tables, d.Rows, d.Bytes = d.Tables+r.Tables, d.Rows+r.Rows, d.Bytes+r.Bytes
	}
	for _, r := range state.Retired {
		if r.ID.Owner == state.ID {
			d.GarbageBytes += r.Size
		}
	}
	for _, a := range state.Ancestors {
		d.Ancestors = append(d.Ancestors, Ancestor{URL: a.URL, ID: a.ID, Tables: owned[a.ID]})
	}
	if largest > 0 && !state.Locked() {
		d.SpaceOverhead, d.Debt = float64(d.Bytes-largest)/float64(largest), compact.Debt(state)
	}
}

// listProcesses lists those that hold a role, and then those that have only a pin.
func (d *Database) listProcesses(state *manifest.State, pins []*pin.Stored) {
	process := func(role manifest.Role) Process {
		p := Process{Pin: role.Pin, Epoch: role.Epoch, Embedded: role.Embedded}
		if i := slices.IndexFunc(pins, func(each *pin.Stored) bool { return each.ID == role.Pin }); i >= 0 {
			p.Live, p.LeaseEnds = !pins[i].Lapsed, pins[i].Ends
		}
		return p
	}
	if state.Writer.Epoch != 0 {
		d.Writer = new(process(state.Writer))
	}
	seen := map[layout.ID]bool{state.Writer.Pin: true}
	for _, role := range state.Compactors {
		backup := role.Pin == state.ID || role.Pin == state.Origin.Source // roles that only keep its copies from GC
		if !backup && !slices.ContainsFunc(d.Compactors, func(p Process) bool { return p.Pin == role.Pin }) {
			d.Compactors, seen[role.Pin] = append(d.Compactors, process(role)), true
		}
	}
	for _, p := range pins {
		if !seen[p.ID] && p.Holder == pin.Compactor {
			d.Compactors = append(d.Compactors, process(manifest.Role{Pin: p.ID}))
		} else if !seen[p.ID] && p.Holder == pin.Reader {
			d.Readers = append(d.Readers, process(manifest.Role{Pin: p.ID}))
		}
	}
}

func keysOf(r kv.Range) Keys { return Keys{r.Start, r.End} }
