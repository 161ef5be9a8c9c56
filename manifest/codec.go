package manifest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
)

// A secret is every key range in the root, in the order of [State.ranges], and
// encrypted if the database is. Keeping users' keys apart lets GC and
// checkpoints work without the keyring.
type secret struct {
	salt crypt.Salt
	data []byte
}

// A root is the stored object: a state, less the entries that are in pages.
type root struct {
	state  State
	secret secret
	paged  []pagedList
}

func rootFields(c *record.Codec, r *root) {
	record.Struct(c, 1, &r.state, stateFields)
	record.ID(c, 2, &r.secret.salt)
	record.Bytes(c, 3, &r.secret.data)
	record.List(c, 4, &r.paged, pagedListFields)
}

func (s *State) ranges() (all []*kv.Range) {
	for t := range s.Tables() {
		all = tableKind.ranges(all, t)
	}
	for _, m := range s.Compactions {
		for i := range m.Parts {
			all = append(all, &m.Parts[i].Range)
		}
	}
	for i := range s.Changes {
		all = append(all, &s.Changes[i].Range)
	}
	return all
}

// Encode returns s as one object, which depends on no page.
func Encode(s *State, keys *crypt.Keyring) ([]byte, error) {
	// The key ranges of a locked state exist only in its pages, so it carries those along.
	carried := slices.DeleteFunc(s.pagedLists(), func(l pagedList) bool { return l.list < ledgerCount || !s.Locked() })
	return encodeRoot(s, keys, carried, true)
}

// encodeRoot returns the root of s, in which these lists have pages. Carry puts the pages
// themselves in too.
func encodeRoot(s *State, keys *crypt.Keyring, paged []pagedList, carry bool) ([]byte, error) {
	out := root{state: *s}
	out.state.Runs = slices.Clone(s.Runs)
	for _, l := range paged {
		if l.list < ledgerCount {
			ledgers[l.list].trim(&out.state, entriesIn(l.pages))
		} else {
			out.state.Runs[l.list-ledgerCount].Tables = nil
		}
		l.pages = slices.Clone(l.pages)
		for i := 0; !carry && i < len(l.pages); i++ {
			l.pages[i].data = nil
		}
		out.paged = append(out.paged, l)
	}
	if s.Locked() {
		out.secret = *s.sealed
	} else {
		if s.Settings.KeyID != "" {
			out.secret.salt = crypt.Salt(layout.NewID())
		}
		cipher, err := crypt.New(keys, s.Settings.KeyID, out.secret.salt)
		if err != nil {
			return nil, err
		}
		out.secret.data = cipher.Seal(nil, encodeRanges(out.state.ranges(), s.Current()), 0)
	}
	return frame.End(record.Encode(frame.Begin(nil, frame.Manifest), &out, rootFields)), nil
}

// Decode reads the named object, which [Encode] made. If keys lacks the state's key, the
// result is [State.Locked]; a wrong key is an error.
func Decode(name string, data []byte, keys *crypt.Keyring) (*State, error) {
	s, err := decodeRoot(name, data, keys)
	if err != nil {
		return nil, err
	}
	carried := fetched{}
	for _, l := range s.pagedLists() {
		for _, p := range l.pages {
			carried[p.id] = p.data
		}
	}
	if err := s.assemble(name, keys, carried, &State{}); err != nil {
		return nil, err
	}
	return s, nil
}

// decodeRoot returns a state that still lacks the entries in its pages.
func decodeRoot(name string, data []byte, keys *crypt.Keyring) (*State, error) {
	payload, err := frame.Open(name, frame.Manifest, data)
	if err != nil {
		return nil, err
	}
	var in root
	if err := record.Decode(payload, &in, rootFields); err != nil {
		return nil, kv.Corrupt(name, err)
	}
	s := &in.state
	if s.Format > frame.Format {
		return nil, frame.TooNew(name, s.Format)
	}
	for _, l := range in.paged {
		if l.list < 0 || l.list >= ledgerCount+len(s.Runs) || l.list >= ledgerCount && len(s.Runs[l.list-ledgerCount].Tables) > 0 ||
			slices.ContainsFunc(l.pages, func(p page) bool { return p.count <= 0 }) {
			return nil, kv.Corrupt(name, errors.New("its pages do not fit its lists"))
		}
		*s.pagesOf(l.list) = l.pages
	}
	if id := s.Settings.KeyID; id != "" && (keys == nil || keys.Keys[id] == nil) {
		s.sealed = &in.secret
		return s, nil
	}
	cipher, err := crypt.New(keys, s.Settings.KeyID, in.secret.salt)
	if err != nil {
		return nil, err
	}
	plain, err := cipher.Open(nil, in.secret.data, 0)
	if err != nil {
		return nil, err
	}
	if err := decodeRanges(plain, s.ranges()); err != nil {
		return nil, kv.Corrupt(name, err)
	}
	return s, nil
}

// Validate checks the rules on which reads and compaction depend. No state that
// breaks one is read or committed.
func (s *State) Validate() error {
	if s.Locked() {
		return nil
	}
	for i := range s.Runs {
		if err := disorder(&s.Runs[i]); err != nil {
			return err
		}
		for _, owner := range s.Runs[i].Totals().Owners {
			if owner != s.ID && find(s.Ancestors, func(a Ancestor) bool { return a.ID == owner }) == nil {
				return fmt.Errorf("it uses tables of %s, which is no ancestor", owner)
			}
		}
	}
	for i := range s.Compactions {
		if first, last := s.Span(&s.Compactions[i]); first < 0 || first > last {
			return errors.New("a merge names runs that are not listed")
		}
	}
	if len(s.Bases) > 0 && !s.Bases[0].Full {
		return errors.New("its history does not begin with a full base")
	}
	if (s.Writer.Epoch != 0) != (s.OpenStream() != nil) {
		return errors.New("the writer and the open stream disagree")
	}
	return nil
}
