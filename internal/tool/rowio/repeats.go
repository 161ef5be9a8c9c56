package rowio

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"os"
	"slices"
)

// runLength is how many hashes are held in memory: 8 MiB of them.
const runLength = 1 << 20

// Repeats counts the keys that equal an earlier one, by their 64-bit hashes. Those that
// do not fit in memory wait in a temporary file, as sorted runs.
type Repeats struct {
	seed   maphash.Seed
	hashes []uint64
	length int // of a full run

	count   int64 // within the runs that have left memory
	file    *os.File
	ends    []int64 // of the runs in the file
	failure error
}

// NewRepeats returns a counter, which must be closed.
func NewRepeats() *Repeats { return &Repeats{seed: maphash.MakeSeed(), length: runLength} }

// Add takes note of a key.
func (r *Repeats) Add(key []byte) {
	r.hashes = append(r.hashes, maphash.Bytes(r.seed, key))
	if len(r.hashes) == r.length {
		r.endRun(true)
	}
}

// Count returns the number of repeats, after the last Add. With an error, which is the
// temporary file's, there are at least that many.
func (r *Repeats) Count() (int64, error) {
	r.endRun(r.file != nil)
	if r.file == nil || r.failure != nil {
		return r.count, r.failure
	}
	across, err := r.merge()
	return r.count + across, err
}

// Close removes the temporary file.
func (r *Repeats) Close() {
	if r.file != nil {
		_ = r.file.Close()
		_ = os.Remove(r.file.Name())
	}
}

func (r *Repeats) endRun(save bool) {
	slices.Sort(r.hashes)
	distinct := slices.Compact(r.hashes)
	r.count += int64(len(r.hashes) - len(distinct))
	if save && r.failure == nil {
		r.failure = r.save(distinct)
	}
	r.hashes = r.hashes[:0]
}

func (r *Repeats) save(run []uint64) (err error) {
	if r.file == nil {
		if r.file, err = os.CreateTemp("", "slatekv-import-"); err != nil {
			return err
		}
		_ = os.Remove(r.file.Name()) // where an open file can go, not even a kill leaves it behind
	}
	for part := range slices.Chunk(run, 8<<10) {
		if err := binary.Write(r.file, binary.LittleEndian, part); err != nil {
			return err
		}
	}
	end, err := r.file.Seek(0, io.SeekCurrent)
	r.ends = append(r.ends, end)
	return err
}

// merge counts the hashes that are also in an earlier run.
func (r *Repeats) merge() (count int64, err error) {
	// The runs stay sorted by their heads. Each starts on a made-up head of zero, which is dropped uncounted.
	var runs []*savedRun
	var start int64
	for _, end := range r.ends {
		runs = append(runs, &savedRun{rest: bufio.NewReader(io.NewSectionReader(r.file, start, end-start))})
		start = end
	}
	var last uint64
	var next [8]byte
	for len(runs) > 0 {
		least := runs[0]
		if least.head == last && last != 0 {
			count++
		}
		last = least.head
		runs = slices.Delete(runs, 0, 1)
		_, err := io.ReadFull(least.rest, next[:])
		if errors.Is(err, io.EOF) {
			continue
		} else if err != nil {
			return count, err
		}
		least.head = binary.LittleEndian.Uint64(next[:])
		at, _ := slices.BinarySearchFunc(runs, least, func(a, b *savedRun) int { return cmp.Compare(a.head, b.head) })
		runs = slices.Insert(runs, at, least)
	}
	return count, nil
}

type savedRun struct {
	head uint64
	rest *bufio.Reader
}
