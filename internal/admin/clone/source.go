package clone

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// A Source is the rows from which a clone or a backup is made.
type Source struct {
	Conn       *store.Conn
	Checkpoint string // empty for every write that is durable now
	Keys       kv.Range
}

// Load returns the source's current state, and the entry of its checkpoint if it
// names one. It refuses what cannot be copied.
func (s Source) Load(ctx context.Context) (state *manifest.State, entry *manifest.Checkpoint, err error) {
	if s.Keys.Empty() || max(len(s.Keys.Start), len(s.Keys.End)) > kv.MaxKey+1 {
		return nil, nil, fmt.Errorf("%w: a source's key range must start before it ends, with bounds no longer than a key", kv.ErrInvalid)
	}
	state, err = s.Conn.LoadUnlocked(ctx)
	if err == nil && s.Checkpoint != "" {
		entry, err = checkpoint.Find(s.Conn, state, s.Checkpoint)
	}
	return state, entry, s.Conn.Name("read", err)
}

// Fingerprint adds to before the source's key range, and the ID of its database or
// checkpoint. It is stored in clear, so an encrypted database's is made with a key.
func (s Source) Fingerprint(before, id layout.ID, key crypt.KeyID) layout.ID {
	var secret []byte
	if keys := s.Conn.Keyring; keys != nil && !s.Keys.Covers(kv.Range{}) {
		secret = keys.Keys[key]
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write(fmt.Appendf(nil, "%s %s %q %q", before, id, s.Keys.Start, s.Keys.End))
	return layout.ID(mac.Sum(nil))
}

// A source is a Source as a clone gets on with it.
type source struct {
	Source
	state *manifest.State      // current when loaded, and then the one that is cloned
	entry *manifest.Checkpoint // of the named checkpoint
	hold  *checkpoint.Hold
	image *manifest.State
}

// freeze takes the source's hold, and finds the state that it keeps.
func (s *source) freeze(ctx context.Context) (err error) {
	if s.entry == nil {
		if s.state, err = s.hold.Present(ctx); err == nil && s.state.Locked() {
			return store.Locked(s.state)
		}
		return err
	}
	if found, err := s.hold.Share(ctx, func(c *manifest.Checkpoint) bool { return c.ID == s.entry.ID }); err != nil {
		return err
	} else if !found {
		return fmt.Errorf("%w: checkpoint %q has gone meanwhile", kv.ErrExpired, s.Checkpoint)
	}
	if s.state, err = checkpoint.Read(ctx, s.Conn, s.entry); err != nil {
		return err
	}
	return s.Conn.Attach(ctx, s.state)
}
