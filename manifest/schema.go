package manifest

import (
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
)

// The field numbers below are the stored format: none may ever be reused. Key
// ranges are missing from them, because they are stored apart; see codec.go.

func stateFields(c *record.Codec, s *State) {
	record.ID(c, 1, &s.ID)
	record.Int(c, 2, &s.Format)
	record.Int(c, 3, &s.Version)
	record.ID(c, 4, &s.Commit)
	record.Int(c, 5, &s.Status)
	record.Int(c, 6, &s.Epoch)
	record.Int(c, 7, &s.Generation)
	record.Struct(c, 8, &s.Writer, roleFields)
	record.List(c, 9, &s.Compactors, roleFields)
	record.Struct(c, 10, &s.Settings, settingsFields)
	record.Int(c, 11, &s.Flushed)
	record.Int(c, 12, &s.Ceiling)
	record.Int(c, 13, &s.Time)
	record.Int(c, 14, &s.Replay.Epoch)
	record.Int(c, 15, &s.Replay.Slot)
	record.List(c, 16, &s.Streams, streamFields)
	record.List(c, 17, &s.Skips, skipFields)
	record.Int(c, 18, &s.Horizon)
	record.List(c, 19, &s.Runs, runFields)
	record.Int(c, 20, &s.LastRun)
	record.List(c, 21, &s.Compactions, compactionFields)
	record.List(c, 22, &s.Changes, changeFields)
	record.Int(c, 23, &s.ChangesAfter)
	record.Int(c, 80, &s.Erasures)
	record.List(c, 24, &s.Retired, retiredFields)
	record.List(c, 25, &s.Segments, segmentFields)
	record.List(c, 26, &s.Checkpoints, checkpointFields)
	record.List(c, 27, &s.Ancestors, ancestorFields)
	record.Struct(c, 28, &s.Origin, originFields)
	record.List(c, 50, &s.Superseded, pageIDFields)
	record.Struct(c, 70, &s.Group, groupFields)
	record.Struct(c, 60, &s.History, historyFields)
	record.List(c, 61, &s.Bases, baseFields)
	record.Rest(c, &s.unknown)
}

func pagedListFields(c *record.Codec, l *pagedList) {
	record.Int(c, 1, &l.list)
	record.List(c, 2, &l.pages, pageFields)
}

func pageIDFields(c *record.Codec, id *layout.PageID) {
	record.Int(c, 1, &id.Version)
	record.ID(c, 2, &id.ID)
}

func pageFields(c *record.Codec, p *page) {
	pageIDFields(c, &p.id)
	record.Int(c, 3, &p.count)
	record.Int(c, 4, &p.size)
	record.Bytes(c, 5, &p.data)
}

func roleFields(c *record.Codec, r *Role) {
	record.Int(c, 1, &r.Epoch)
	record.Int(c, 2, &r.Mark)
	record.ID(c, 3, &r.Commit)
	record.ID(c, 4, &r.Pin)
	record.Bool(c, 5, &r.Embedded)
	record.ID(c, 6, &r.Node)
	record.Int(c, 7, &r.Poll)
	record.Int(c, 8, &r.Asked)
	record.Int(c, 9, &r.Answered)
	record.Int(c, 60, &r.Restoring)
	record.Rest(c, &r.unknown)
}

func settingsFields(c *record.Codec, s *Settings) {
	record.Bytes(c, 1, &s.Operator)
	record.ID(c, 2, &s.OperatorHash)
	record.Bytes(c, 3, &s.Filter)
	record.Bytes(c, 4, &s.Prefixes)
	record.Bytes(c, 5, &s.KeyID)
	record.Bool(c, 6, &s.Uncompressed)
	record.Int(c, 7, &s.BlockSize)
	record.Int(c, 8, &s.TableSize)
	record.Int(c, 9, &s.Retention)
	record.Bytes(c, 10, &s.WALStore)
	record.Int(c, 11, &s.DefaultTTL)
	record.Int(c, 12, &s.EraseWithin)
	record.Rest(c, &s.unknown)
}

func streamFields(c *record.Codec, s *Stream) {
	record.Int(c, 1, &s.Epoch)
	record.Int(c, 2, &s.First)
	record.Int(c, 3, &s.End)
	record.Bool(c, 4, &s.Open)
	record.Bool(c, 5, &s.Sealed)
	record.Rest(c, &s.unknown)
}

func skipFields(c *record.Codec, s *Skip) {
	record.Int(c, 1, &s.First)
	record.Int(c, 2, &s.Last)
	record.Bool(c, 3, &s.Lost)
	record.ID(c, 10, &s.Origin)
	record.Rest(c, &s.unknown)
}

func runFields(c *record.Codec, r *Run) {
	record.Int(c, 1, &r.ID)
	record.List(c, 2, &r.Tables, tableFields)
	record.Int(c, 3, new(int64)) // format 1 guessed here at what range deletes hide
	record.Rest(c, &r.unknown)
}

func tableIDFields(c *record.Codec, id *layout.TableID) {
	record.ID(c, 1, &id.Owner)
	record.Int(c, 2, &id.Epoch)
	record.Int(c, 3, &id.Number)
	record.Bool(c, 40, &id.Values)
}

func tableFields(c *record.Codec, t *TableMeta) {
	tableIDFields(c, &t.ID)
	record.ID(c, 4, &t.Tag)
	record.Int(c, 5, &t.Size)
	record.Int(c, 6, &t.MetaOffset)
	record.Int(c, 7, &t.RootOffset)
	record.Int(c, 8, &t.Rows)
	record.Int(c, 9, &t.Tombstones)
	record.Int(c, 10, &t.Operands)
	record.Int(c, 11, &t.RangeDeletes)
	record.Int(c, 12, &t.MaxSeq)
	record.Int(c, 13, &t.Expiring)
	record.Int(c, 14, &t.MinExpiry)
	record.Int(c, 15, &t.MaxExpiry)
	record.Bytes(c, 16, &t.KeyID)
	record.Int(c, 17, &t.Seq)
	record.Int(c, 18, &t.Added)
	record.Int(c, 19, &t.Written)
	record.Int(c, 20, &t.Largest.Value)
	record.Int(c, 21, &t.Largest.Operands)
	record.Int(c, 22, &t.Decay.Since)
	record.Int(c, 23, &t.Decay.Garbage)
	record.List(c, 24, &t.Decay.Expiries, expiryFields)
	record.List(c, 41, &t.Values, valueUseFields)
	record.Rest(c, &t.unknown)
}

func expiryFields(c *record.Codec, e *Expiry) {
	record.Int(c, 1, &e.Time)
	record.Int(c, 2, &e.Bytes)
}

func valueUseFields(c *record.Codec, v *ValueUse) {
	tableIDFields(c, &v.ID)
	record.ID(c, 4, &v.Tag)
	record.Int(c, 5, &v.Size)
	record.Bytes(c, 6, &v.KeyID)
	record.Int(c, 7, &v.Added)
	record.Int(c, 8, &v.Bytes)
	record.Int(c, 9, &v.Since)
	record.Rest(c, &v.unknown)
}

func compactionFields(c *record.Codec, m *Compaction) {
	record.Int(c, 1, &m.Runs)
	record.Int(c, 2, &m.Into)
	record.List(c, 3, &m.Parts, partFields)
	record.Bool(c, 4, &m.Rewrite)
	record.Int(c, 5, &m.Begun)
	record.Bool(c, 6, &m.Purge)
	record.Int(c, 15, &m.Repack)
	record.Rest(c, &m.unknown)
}

func partFields(c *record.Codec, p *Part) {
	record.Int(c, 1, &p.Owner)
	record.Rest(c, &p.unknown)
}

func changeFields(c *record.Codec, ch *Change) {
	record.Int(c, 1, &ch.Version)
	record.Rest(c, &ch.unknown)
}

func retiredFields(c *record.Codec, r *Retired) {
	tableIDFields(c, &r.ID)
	record.Int(c, 4, &r.Size)
	record.Int(c, 5, &r.Added)
	record.Int(c, 6, &r.Removed)
	record.Bool(c, 60, &r.Historic)
	record.Rest(c, &r.unknown)
}

func segmentFields(c *record.Codec, s *Segment) {
	record.Int(c, 1, &s.Epoch)
	record.Int(c, 2, &s.From)
	record.Int(c, 3, &s.To)
	record.Int(c, 4, &s.After)
	record.Int(c, 5, &s.Last)
	record.Int(c, 6, &s.Began)
	record.Int(c, 7, &s.Time)
	record.Int(c, 14, &s.Values.From)
	record.Int(c, 15, &s.Values.To)
	record.Rest(c, &s.unknown)
}

func checkpointFields(c *record.Codec, cp *Checkpoint) {
	record.ID(c, 1, &cp.ID)
	record.Bytes(c, 2, &cp.Name)
	record.Int(c, 3, &cp.Version)
	record.Int(c, 4, &cp.Flushed)
	record.Int(c, 5, &cp.Seq)
	record.Bool(c, 6, &cp.Ready)
	record.Int(c, 7, &cp.Created)
	record.Int(c, 8, &cp.Expires)
	record.ID(c, 9, &cp.Holder)
	record.Int(c, 60, &cp.Through)
	record.Rest(c, &cp.unknown)
}

func ancestorFields(c *record.Codec, a *Ancestor) {
	record.ID(c, 1, &a.ID)
	record.Bytes(c, 2, &a.URL)
	record.Rest(c, &a.unknown)
}

func originFields(c *record.Codec, o *Origin) {
	record.Bool(c, 1, &o.Backup)
	record.ID(c, 2, &o.Source)
	record.Int(c, 3, &o.Keep)
	record.Rest(c, &o.unknown)
}

func historyFields(c *record.Codec, h *History) {
	record.Int(c, 1, &h.First)
	record.Int(c, 2, &h.End)
	record.Struct(c, 3, &h.Oldest, baseFields)
	record.Int(c, 4, &h.OldestEnds)
	record.Int(c, 5, &h.Archived)
	record.Int(c, 6, &h.Floor)
	record.Int(c, 7, &h.Restored)
	record.Int(c, 8, &h.Relinked)
	record.Int(c, 9, &h.Logged)
	record.Int(c, 10, &h.Slots)
	record.Int(c, 11, &h.Bytes)
	record.List(c, 12, &h.GivenUp, retiredFields)
}

func baseFields(c *record.Codec, b *Base) {
	record.Int(c, 1, &b.Version)
	record.ID(c, 2, &b.ID)
	record.Bool(c, 3, &b.Full)
	record.Int(c, 4, &b.Runs)
	record.Int(c, 5, &b.Seq)
	record.Int(c, 6, &b.Replay.Epoch)
	record.Int(c, 7, &b.Replay.Slot)
	record.Int(c, 8, &b.Time)
	record.Int(c, 9, &b.Made)
	record.Int(c, 10, &b.Bypass)
	record.Int(c, 11, &b.First)
	record.Int(c, 12, &b.Logged)
	record.List(c, 13, &b.Pages, pageIDFields)
}

func chapterFields(c *record.Codec, ch *Chapter) {
	record.ID(c, 1, &ch.Database)
	record.Int(c, 2, &ch.Number)
	record.List(c, 3, &ch.Bases, baseFields)
	record.Struct(c, 4, &ch.Next, baseFields)
	record.List(c, 5, &ch.Retired, retiredFields)
}
