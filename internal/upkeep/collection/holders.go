package collection

import (
	"context"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
)

// pinPatience is how long running processes are given to move on from old tables.
const pinPatience = 15 * time.Second

// Kept is what one holder keeps that the present state of a database does not need.
type Kept struct {
	Bytes int64 // in tables and value objects that have been replaced
	WAL   bool  // some that has been flushed
}

// KeptByCheckpoint returns what c keeps.
func KeptByCheckpoint(s *manifest.State, c manifest.Checkpoint) Kept {
	alone := *s
	alone.Checkpoints = []manifest.Checkpoint{c}
	return kept(&alone, nil)
}

// KeptByPin returns what a process with this claim keeps.
func KeptByPin(s *manifest.State, claim pin.Claim) Kept {
	alone := *s
	alone.Checkpoints = nil
	return kept(&alone, []pin.Claim{claim})
}

// kept returns what the checkpoints of s and the claims keep, apart from retention.
func kept(s *manifest.State, claims []pin.Claim) (k Kept) {
	versions := keptBy(s.Checkpoints)
	for _, r := range s.Retired {
		if tableNeeded(versions, claims, r) {
			k.Bytes += r.Size
		}
	}
	k.WAL = slices.ContainsFunc(s.Segments, func(each manifest.Segment) bool { return segmentNeeded(s, claims, each) })
	return k
}

// Drain is like Once, but gives the processes that still read replaced tables a few seconds
// to move on. They do so at their next look at the manifest, unless they have an old snapshot.
func (c *Collector) Drain(ctx context.Context) error {
	version, deadline := c.conn.Manifest.Latest().Version, time.Now().Add(pinPatience)
	for {
		if _, err := c.Once(ctx, false); err != nil {
			return err
		}
		pinned := unneeded(c.conn.Manifest.Latest(), nil, c.conn.Manifest.StoreTime()).tables
		if !slices.ContainsFunc(pinned, func(r manifest.Retired) bool { return r.Removed <= version }) || time.Now().After(deadline) {
			return nil
		}
		if err := kv.Sleep(ctx, 2*time.Second, nil); err != nil {
			return err
		}
	}
}
