package manifest

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
)

// A secret is every key range of a state, in the order of [State.ranges], and
// encrypted if the database is. Keeping users' keys apart lets GC and
// checkpoints work without the keyring.
type secret struct {
	salt crypt.Salt
	data []byte
}

type stored struct {
	state  State
	secret secret
}

func storedFields(c *record.Codec, s *stored) {
	record.Struct(c, 1, &s.state, stateFields)
	record.ID(c, 2, &s.secret.salt)
	record.Bytes(c, 3, &s.secret.data)
}

func rangeList(c *record.Codec, ranges *[]kv.Range) {
	record.List(c, 1, ranges, func(c *record.Codec, r *kv.Range) {
		record.Bytes(c, 1, &r.Start)
		record.Bytes(c, 2, &r.End)
	})
}

func (s *State) ranges() (all []*kv.Range) {
	for t := range s.Tables() {
		all = append(all, &t.Bounds, &t.Clip)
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

// Encode returns the stored form of s.
func Encode(s *State, keys *crypt.Keyring) ([]byte, error) {
	out := stored{state: *s}
	if s.Locked() {
		out.secret = *s.sealed
	} else {
		var ranges []kv.Range
		for _, r := range s.ranges() {
			ranges = append(ranges, *r)
		}
		if s.Settings.KeyID != "" {
			out.secret.salt = crypt.Salt(layout.NewID())
		}
		cipher, err := crypt.New(keys, s.Settings.KeyID, out.secret.salt)
		if err != nil {
			return nil, err
		}
		out.secret.data = cipher.Seal(nil, record.Encode(nil, &ranges, rangeList), 0)
	}
	return frame.End(record.Encode(frame.Begin(nil, frame.Manifest), &out, storedFields)), nil
}

// Decode reads the named object. If keys lacks the state's key, the result is
// [State.Locked]; a wrong key is an error.
func Decode(name string, data []byte, keys *crypt.Keyring) (*State, error) {
	payload, err := frame.Open(name, frame.Manifest, data)
	if err != nil {
		return nil, err
	}
	var in stored
	if err := record.Decode(payload, &in, storedFields); err != nil {
		return nil, kv.Corrupt(name, err)
	}
	s := &in.state
	if s.Format > frame.Format {
		return nil, frame.TooNew(name, s.Format)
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
	if err := s.setRanges(plain); err != nil {
		return nil, kv.Corrupt(name, err)
	}
	if err := s.Validate(); err != nil {
		return nil, kv.Corrupt(name, err)
	}
	return s, nil
}

func (s *State) setRanges(data []byte) error {
	var ranges []kv.Range
	if err := record.Decode(data, &ranges, rangeList); err != nil {
		return err
	}
	places := s.ranges()
	if len(places) != len(ranges) {
		return errors.New("wrong number of key ranges")
	}
	for i, place := range places {
		*place = ranges[i]
	}
	return nil
}

// Validate checks the rules on which reads and compaction depend. No state that
// breaks one is read or committed.
func (s *State) Validate() error {
	if s.Locked() {
		return nil
	}
	for _, run := range s.Runs {
		for i := range run.Tables {
			t := &run.Tables[i]
			if t.Range().Empty() {
				return fmt.Errorf("%s holds no key", t.ID.Name())
			}
			if i > 0 {
				if end := run.Tables[i-1].Range().End; len(end) == 0 || bytes.Compare(end, t.Range().Start) > 0 {
					return fmt.Errorf("%s overlaps the table before it", t.ID.Name())
				}
			}
			if t.ID.Owner != s.ID && find(s.Ancestors, func(a Ancestor) bool { return a.ID == t.ID.Owner }) == nil {
				return fmt.Errorf("%s has no known owner", t.ID.Name())
			}
		}
	}
	for i := range s.Compactions {
		if first, last := s.Span(&s.Compactions[i]); first < 0 || first > last {
			return errors.New("a merge names runs that are not listed")
		}
	}
	if (s.Writer.Epoch != 0) != (s.OpenStream() != nil) {
		return errors.New("the writer and the open stream disagree")
	}
	return nil
}
