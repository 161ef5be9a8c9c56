package db

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/admin/inspect"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/internal/upkeep/compaction"
	"github.com/slatekv/slatekv/manifest"
)

// maxOverhead is where the space overhead stops, since with nothing live it has no meaning.
const maxOverhead = 100

// Describe reports on the database at url, which may be an unfinished clone or backup.
// It writes nothing, and without the key of an encrypted database leaves out only what
// depends on key ranges.
func Describe(ctx context.Context, url string, o *Options) (info Info, err error) {
	err = visit(ctx, "describe", url, o, func(parts *engine.Parts, _ *Options) error {
		state, err := parts.Find(ctx)
		if err != nil {
			return err
		} else if state.Status == manifest.Destroyed {
			return store.CheckLive(state)
		}
		pins, err := pin.List(ctx, parts.Store, state.ID)
		info = describe(parts.Conn, state, pins)
		if err != nil {
			return err
		}
		uses, err := inspect.KeyUses(ctx, parts.Conn, state)
		for _, use := range uses {
			info.Encryption = append(info.Encryption, KeyInfo(use))
		}
		if err != nil {
			info.EncryptionError = err.Error()
		}
		return ctx.Err()
	})
	return info, err
}

// Inspect checks and decodes one object of the database at url: "MANIFEST", or any
// that the manifest or a [CorruptError] names. The leading ID may be left out.
//
// The result is for people, and shows keys but no values. Beyond its "name", "kind"
// and "size", it follows the stored format, and may change with any release.
func Inspect(ctx context.Context, url, object string, o *Options) (text json.RawMessage, err error) {
	err = visit(ctx, "inspect", url, o, func(parts *engine.Parts, _ *Options) error {
		decoded, err := inspect.Decode(ctx, parts.Conn, object, describe)
		if err == nil {
			text, err = json.Marshal(decoded)
		}
		return err
	})
	return text, err
}

func describe(conn *store.Conn, state *manifest.State, pins []*pin.Stored) Info {
	set := state.Settings
	d := Info{
		URL: conn.URL(), ID: state.ID.String(), Format: state.Format, Version: uint64(state.Version), Backup: state.Origin.Backup, Locked: state.Locked(),
		Status:  map[manifest.Status]string{manifest.Live: "live", manifest.Building: "building", manifest.Destroyed: "destroyed"}[state.Status],
		Flushed: state.Flushed, Oldest: replica.OldestFeedPosition(state), Merges: len(state.Compactions), Checkpoints: checkpoints(conn, state),
		Runs: []RunInfo{}, Compactors: []ProcessInfo{}, Readers: []ProcessInfo{}, Ancestors: []AncestorInfo{},
		Settings: SettingsInfo{
			MergeOperator: set.Operator, StoredOperator: set.OperatorHash != layout.ID{}, CompactionFilter: set.Filter,
			PrefixExtractor: set.Prefixes, KeyID: set.KeyID, Compression: !set.Uncompressed, BlockSize: set.BlockSize,
			TableSize: set.TableSize, Retention: max(set.Retention, 0), EraseWithin: set.EraseWithin, WALStore: set.WALStore, Generation: state.Generation,
		},
	}
	for _, c := range checkpoint.ListReleased(conn, state) {
		d.Released = append(d.Released, checkpointOf(c))
	}
	d.measure(state, conn.Clock.Now())
	d.listHolds(state, pins)
	d.listProcesses(state, pins)
	d.listNodes(state, conn.Clock.Now())
	return d
}

func (d *Info) measure(state *manifest.State, now kv.Time) {
	owned := map[layout.ID]int{}
	for i, run := range state.Runs {
		r := RunInfo{ID: uint64(run.ID), Tables: len(run.Tables), Merging: state.Compacting(i)}
		for _, t := range run.Tables {
			bytes := t.Bytes(kv.Range{})
			r.Rows, r.Bytes = r.Rows+int64(float64(t.Rows)*t.Share(kv.Range{})), r.Bytes+bytes
			owned[t.ID.Owner]++
			d.SharedBytes += sharedBytes(state, &t)
		}
		if n := len(run.Tables); n > 0 {
			r.Keys = Range(run.Tables[0].Range().Hull(run.Tables[n-1].Range()))
		}
		d.Runs = append(d.Runs, r)
		d.Tables, d.Rows, d.Bytes = d.Tables+r.Tables, d.Rows+r.Rows, d.Bytes+r.Bytes
	}
	d.GarbageBytes = garbageBytes(state)
	for _, a := range state.Ancestors {
		d.Ancestors = append(d.Ancestors, AncestorInfo{URL: a.URL, ID: a.ID.String(), Tables: owned[a.ID]})
	}
	if !state.Locked() {
		dead, live := state.DeadBytes(max(now, state.Time))
		d.DeadBytes, d.SpaceOverhead, d.Debt = dead, min(float64(dead)/float64(max(live, 1)), maxOverhead), compaction.Debt(state)
	}
}

func (d *Info) listHolds(state *manifest.State, pins []*pin.Stored) {
	d.Holds = []HoldInfo{}
	if start := state.HistoryStart(); start != nil {
		d.HistorySince = start.Time.Std()
	}
	if tables, _ := state.HistoryBytes(); state.Settings.Retention > 0 && (tables > 0 || len(state.Segments) > 0) {
		d.Holds = append(d.Holds, HoldInfo{Kind: "history", Bytes: tables, WAL: len(state.Segments) > 0, Until: state.HistoryUntil()})
	}
	for _, c := range state.Checkpoints {
		kept := collection.KeptByCheckpoint(state, c)
		hold := HoldInfo{Kind: "checkpoint", Name: cmp.Or(c.Name, c.ID.String()), Bytes: kept.Bytes, WAL: kept.WAL, Until: c.Expires.Std()}
		if c.Holder != (layout.ID{}) {
			hold.Kind = "clone"
		}
		d.Holds = append(d.Holds, hold)
	}
	for _, p := range pins {
		if kept := collection.KeptByPin(state, p.Claim); !p.Lapsed && kept != (collection.Kept{}) {
			hold := HoldInfo{Kind: "reader", Name: p.ID.String(), Bytes: kept.Bytes, WAL: kept.WAL}
			if p.Holder == pin.Writer {
				hold.Kind = "writer"
			}
			d.Holds = append(d.Holds, hold)
		}
	}
}

// listProcesses lists those that hold a role, and then those that have only a pin.
func (d *Info) listProcesses(state *manifest.State, pins []*pin.Stored) {
	process := func(role manifest.Role) ProcessInfo {
		p := ProcessInfo{Pin: role.Pin.String(), Epoch: uint64(role.Epoch), Embedded: role.Embedded}
		if i := slices.IndexFunc(pins, func(each *pin.Stored) bool { return each.ID == role.Pin }); i >= 0 {
			p.Live, p.LeaseEnds = !pins[i].Lapsed, pins[i].Ends
		}
		return p
	}
	if state.Writer.Epoch != 0 {
		d.Writer = new(process(state.Writer))
		if slices.ContainsFunc(pins, func(p *pin.Stored) bool { return p.ID == state.Writer.Pin && p.Holder != pin.Writer }) {
			d.Writer.Live = false // its promotion failed, and it is a reader again
		}
	}
	seen := map[layout.ID]bool{state.Writer.Pin: true}
	for _, role := range state.Compactors {
		backup := role.Pin == state.ID || role.Pin == state.Origin.Source // roles that only keep its copies from GC
		if !backup && !slices.ContainsFunc(d.Compactors, func(p ProcessInfo) bool { return p.Pin == role.Pin.String() }) {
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

func (d *Info) listNodes(state *manifest.State, now kv.Time) {
	d.Takeovers = state.Group.Takeovers
	for _, each := range state.Group.Nodes {
		n := NodeInfo{Address: each.Address, Role: RoleFollower}
		if each.ID == state.Writer.Node {
			n.Role = RoleWriter
		} else if each.Behind != 0 {
			n.Lag = now.Std().Sub(each.Behind.Std())
		}
		d.Nodes = append(d.Nodes, n)
	}
}

// sharedBytes returns about how much of a table and its separated values lies with ancestors.
func sharedBytes(state *manifest.State, t *manifest.TableMeta) (n int64) {
	if t.ID.Owner != state.ID {
		n = t.Size
	}
	for _, use := range t.Values {
		if use.ID.Owner != state.ID {
			n += use.Bytes
		}
	}
	return int64(float64(n) * t.Share(kv.Range{}))
}

func garbageBytes(state *manifest.State) (n int64) {
	for _, r := range state.Retired {
		if r.ID.Owner == state.ID && !state.HistoryKeeps(r) {
			n += r.Size
		}
	}
	return n
}
