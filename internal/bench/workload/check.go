package workload

import (
	"context"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

// An author is a client, as the versions that it writes name it.
type author uint16

// version returns the version of the author's nth write, counting from one.
func (a author) version(n uint64) dataset.Version { return dataset.Version(uint64(a)<<48 | n) }

func authorOf(v dataset.Version) author { return author(v >> 48) }

type write struct {
	row     dataset.Row
	version dataset.Version
}

// recentWrites holds a client's last write to some of the rows that it wrote lately.
// An empty place has the version Loaded.
type recentWrites [256]write

func (r *recentWrites) note(row dataset.Row, v dataset.Version) { r[uint8(row)] = write{row, v} }

// admit refuses the versions that the author's last write to a row rules out: the
// loaded one, and any other of its own. Another client's could be later, so it passes.
func (r *recentWrites) admit(self author, row dataset.Row, v dataset.Version) error {
	last := &r[uint8(row)]
	if last.row == row && last.version != dataset.Loaded && v != last.version && (v == dataset.Loaded || authorOf(v) == self) {
		return harness.Wrong("row %d has version %#x, though client %d last wrote %#x", row, v, self, last.version)
	}
	return nil
}

// fetch gets a row that must exist and be intact, and returns its version.
func fetch(ctx context.Context, s Session, codec *dataset.Codec, buffer []byte, row dataset.Row) (dataset.Version, error) {
	value, found, err := s.Get(ctx, buffer, codec.Key(row))
	if err != nil {
		return 0, err
	} else if !found {
		return 0, missing(row)
	}
	return intact(codec, row, value)
}

func intact(codec *dataset.Codec, row dataset.Row, value []byte) (dataset.Version, error) {
	version, ok := codec.Check(row, value)
	if !ok {
		return 0, harness.Wrong("row %d has a value that was never written to it: %.24x… (%d bytes)", row, value, len(value))
	}
	return version, nil
}

func missing(row dataset.Row) error { return harness.Wrong("row %d is missing", row) }

// A scanner checks that a scan yields exactly the rows that it should.
type scanner struct {
	session Session
	codec   *dataset.Codec
	check   func(dataset.Row, dataset.Version) error
	visit   func(key, value []byte) bool // made once, so that a scan allocates nothing

	next, end dataset.Row
	last      bool
	wrong     error
}

func (s *scanner) init(session Session, codec *dataset.Codec, check func(dataset.Row, dataset.Version) error) {
	s.session, s.codec, s.check, s.visit = session, codec, check, s.see
}

// scan reads the rows from first up to end. With last, nothing may follow them.
func (s *scanner) scan(ctx context.Context, first, end dataset.Row, last bool) error {
	s.next, s.end, s.last, s.wrong = first, end, last, nil
	if err := s.session.Scan(ctx, s.codec.Key(first), s.visit); err != nil {
		return err
	} else if s.wrong == nil && s.next < end {
		return missing(s.next)
	}
	return s.wrong
}

func (s *scanner) see(key, value []byte) bool {
	row := s.next
	if row == s.end || !s.codec.IsKey(row, key) {
		s.wrong = harness.Wrong("a scan found key %.40x in the place of row %d", key, row)
		return false
	}
	version, err := intact(s.codec, row, value)
	if err == nil {
		err = s.check(row, version)
	}
	s.next, s.wrong = row+1, err
	return err == nil && (s.next < s.end || s.last)
}
