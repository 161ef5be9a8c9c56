package sst

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
)

// Limits on [WriterOptions.BlockSize].
const (
	DefaultBlockSize = 4 << 10
	MaxBlockSize     = 64 << 10
)

const (
	partitionBlocks = 256
	// partitionSuffixes ends a partition early when its fences stop sharing a long
	// prefix, so that each such prefix is stored a few times, not once a block.
	partitionSuffixes = 8 << 10
)

var errFinished = fmt.Errorf("%w: the table writer has finished", kv.ErrClosed)

// WriterOptions shape a table. The zero value is a good default.
type WriterOptions struct {
	BlockSize int  // bytes of rows in a block, before compression; a larger row gets its own
	Compress  bool // pack with zstd the blocks that gain from it
	Quick     bool // pack in half the time, and less tightly
	Prefixes  PrefixExtractor
	Keyring   *Keyring
	KeyID     KeyID // the key to encrypt with; empty means none
	SizeHint  int   // the expected size of the table
}

// A Writer builds one table in memory. It must end with Finish or Abort.
type Writer struct {
	blockSize int
	prefixes  kv.PrefixExtractor
	framer    framer
	packer    *packer // nil without compression
	finished  bool

	table       []byte // from offheap; grown before every append
	info        Info
	first, last []byte
	block       blockBuilder

	// The open partition.
	blocks    indexBuilder
	hashes    []uint64
	prefixLen int // of the last key, if that is in this partition
	filter    filter

	// The closed ones, which can be framed only once the data has ended.
	partitions    indexBuilder
	meta          []byte // from offheap
	partitionEnds []int

	deleted     []kv.Range
	deletedSize int
}

// NewWriter starts a table with a fresh tag.
func NewWriter(o WriterOptions) (*Writer, error) {
	if o.BlockSize < 0 || o.BlockSize > MaxBlockSize {
		return nil, fmt.Errorf("%w: block size %d is not between 1 and %d", kv.ErrInvalid, o.BlockSize, MaxBlockSize)
	}
	if len(o.KeyID) > crypt.MaxKeyID {
		return nil, fmt.Errorf("%w: a key's name must have at most %d bytes", kv.ErrInvalid, crypt.MaxKeyID)
	}
	w := &Writer{blockSize: cmp.Or(o.BlockSize, DefaultBlockSize), prefixes: o.Prefixes, info: Info{KeyID: o.KeyID}}
	_, _ = rand.Read(w.info.Tag[:]) // documented never to fail
	var err error
	if w.framer, err = newFramer(w.info.Tag, o.Keyring, o.KeyID); err != nil {
		return nil, err
	}
	if o.Compress {
		if w.packer, err = newPacker(o.Quick); err != nil {
			return nil, err
		}
	}
	w.table = offheap.Alloc(min(max(o.SizeHint, 1<<10), MaxSize/2))[:0]
	return w, nil
}

// Add copies e into the table. Keys must ascend strictly. After an error the
// table is as it was.
func (w *Writer) Add(e *Entry) error {
	if err := w.check(e); err != nil {
		return err
	}
	shared := kv.SharedPrefix(w.block.key, e.Key)
	const typicalOverhead = 8
	size := len(w.table) - w.block.rowsStart + len(w.block.slots) + len(e.Key) - shared + len(e.Value) + typicalOverhead
	if w.info.Rows == 0 || size > w.blockSize {
		w.startBlock(e)
		shared = len(e.Key)
	}
	w.table = w.block.add(offheap.Grow(w.table, len(e.Key)+len(e.Value)+rowOverhead), e, shared)
	w.hashes = append(w.hashes, keyHash(e.Key))
	if w.prefixes != nil {
		w.addPrefix(e.Key)
	}
	w.last = append(w.last[:0], e.Key...)
	w.info.count(e)
	return nil
}

func (w *Writer) check(e *kv.Entry) error {
	switch {
	case w.finished:
		return errFinished
	case len(e.Key) > kv.MaxKey:
		return fmt.Errorf("%w: a key has %d bytes, and the limit is %d", kv.ErrInvalid, len(e.Key), kv.MaxKey)
	case e.Kind > kv.Chain || e.Separated && e.Kind != kv.Value:
		return fmt.Errorf("%w: unknown kind of entry %d", kv.ErrInvalid, e.Kind)
	case w.info.Rows > 0 && bytes.Compare(e.Key, w.last) <= 0:
		return kv.ForKey(e.Key, fmt.Errorf("%w: keys must ascend, but that of row %d is not after the one before it", kv.ErrInvalid, w.info.Rows+1))
	case len(e.Value) > MaxSize-len(w.table):
		return errTooLarge
	}
	return nil
}

var errTooLarge = fmt.Errorf("%w: a table may have at most %d bytes", kv.ErrInvalid, MaxSize)

func (w *Writer) addPrefix(key []byte) {
	if w.prefixLen > 0 && bytes.HasPrefix(key, w.last[:w.prefixLen]) {
		return
	}
	switch w.prefixLen = w.prefixes.Prefix(key); {
	case w.prefixLen == kv.PrefixUnknown:
		w.prefixes = nil // filters that lack one prefix would hide its rows, so the table claims none
	case w.prefixLen > 0 && w.prefixLen <= len(key):
		w.hashes = append(w.hashes, prefixHash(key[:w.prefixLen]))
	default:
		w.prefixLen = 0
	}
}

// PrefixOf returns the prefix of key that filters hold, which may be empty.
func PrefixOf(x PrefixExtractor, key []byte) []byte {
	if n := x.Prefix(key); n > 0 && n <= len(key) {
		return key[:n]
	}
	return nil
}

func (w *Writer) startBlock(first *kv.Entry) {
	if w.info.Rows == 0 {
		w.first = bytes.Clone(first.Key)
	} else {
		w.finishBlock()
		fence := first.Key[:kv.SharedPrefix(w.last, first.Key)+1]
		if w.blocks.count < partitionBlocks && w.blocks.suffixBytesWith(fence) <= partitionSuffixes {
			w.blocks.addFence(fence)
		} else {
			w.finishPartition()
			w.partitions.addFence(fence)
		}
	}
	w.table = w.block.begin(offheap.Grow(w.table, len(first.Key)+rowOverhead), first)
}

func (w *Writer) finishBlock() {
	w.table = w.block.finish(offheap.Grow(w.table, len(w.block.slots)+2+frameOverhead))
	var packing byte = packedRaw
	if w.packer != nil {
		w.table, packing = w.packer.pack(w.table, w.block.start)
	}
	w.table = w.framer.seal(w.table, w.block.start, packing)
	w.blocks.addChild(mark{uint32(len(w.table)), uint32(w.info.Rows)})
}

func (w *Writer) finishPartition() {
	w.filter = w.filter.build(w.hashes)
	w.hashes, w.prefixLen = w.hashes[:0], 0
	w.partitions.addChild(w.blocks.end)
	w.meta = offheap.Grow(w.meta, w.blocks.maxSize()+8*len(w.filter))
	w.meta = w.filter.appendTo(w.blocks.finish(w.meta))
	w.partitionEnds = append(w.partitionEnds, len(w.meta))
}

// DeleteRange copies a range delete into the table. It hides rows of older
// tables, never of this one. Ranges that touch are joined.
func (w *Writer) DeleteRange(r Range) {
	w.deleted = append(w.deleted, r.Clone())
	w.deletedSize += len(r.Start) + len(r.End) + 2
}

// Size returns about how large the table would be if it ended now.
func (w *Writer) Size() int {
	return len(w.table) + len(w.meta) + len(w.hashes)*bitsPerKey/8 + w.deletedSize
}

// Finish returns the table, which the caller releases with [Free]. It must
// have a row or a range delete.
func (w *Writer) Finish() ([]byte, Info, error) {
	if w.finished {
		return nil, Info{}, errFinished
	}
	defer w.Abort()
	deleted := kv.Union(w.deleted)
	if w.info.Rows > 0 {
		w.finishBlock()
		w.finishPartition()
	} else if len(deleted) == 0 {
		return nil, Info{}, fmt.Errorf("%w: a table needs a row or a range delete", kv.ErrInvalid)
	}
	w.info.cover(w.first, w.last, deleted)
	w.info.MetaOffset = int64(len(w.table))
	root := w.partitions.finish(appendBytes(w.info.appendTo(nil), []byte(w.prefixesName())))
	start := 0
	for _, end := range w.partitionEnds {
		root, start = appendNumber(root, w.appendFrame(w.meta[start:end])), end
	}
	for _, r := range deleted {
		root = appendRange(root, r)
	}
	w.info.RootOffset = int64(len(w.table))
	w.appendFrame(root)
	w.table = appendFooter(offheap.Grow(w.table, minFooterLen+len(w.info.KeyID)), &w.info)
	w.info.Size = int64(len(w.table))
	if w.info.Size > MaxSize {
		return nil, Info{}, errTooLarge
	}
	table := w.table
	w.table = nil
	return table, w.info, nil
}

func (w *Writer) prefixesName() string {
	if w.prefixes == nil {
		return ""
	}
	return w.prefixes.Name()
}

// appendFrame returns the size of the frame.
func (w *Writer) appendFrame(content []byte) int {
	start := len(w.table)
	w.table = append(offheap.Grow(w.table, len(content)+frameOverhead), content...)
	w.table = w.framer.seal(w.table, start, packedRaw)
	return len(w.table) - start
}

// Abort releases the writer's memory. It does nothing after Finish or Abort.
func (w *Writer) Abort() {
	offheap.Free(w.table)
	offheap.Free(w.meta)
	*w = Writer{finished: true}
}
