package wasm

import (
	"encoding/binary"
	"fmt"
	"math"
)

// A copier moves the binary format's primitives from in to out. Its read methods
// only consume. After the first failure there is no more input, and all read as zero.
type copier struct {
	in, out []byte
	err     error
}

func (c *copier) fail(format string, args ...any) {
	c.in = nil
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

func (c *copier) emit(b ...byte) { c.out = append(c.out, b...) }

func (c *copier) read(n uint64) (b []byte) {
	if n > uint64(len(c.in)) {
		c.fail("it is cut short")
		return nil
	}
	b, c.in = c.in[:n], c.in[n:]
	return b
}

func (c *copier) readByte() byte {
	if b := c.read(1); b != nil {
		return b[0]
	}
	return 0
}

func (c *copier) readUint() uint64 {
	n, size := binary.Uvarint(c.in)
	if size <= 0 || n > math.MaxUint32 {
		c.fail("it has a malformed number")
		return 0
	}
	c.in = c.in[size:]
	return n
}

func (c *copier) byte() byte {
	b := c.readByte()
	c.emit(b)
	return b
}

// uint copies a number in its shortest form, so that wazero cannot read it another way.
func (c *copier) uint() uint64 {
	n := c.readUint()
	c.out = binary.AppendUvarint(c.out, n)
	return n
}

// int copies a signed number.
func (c *copier) int() {
	for more := true; more; {
		more = c.byte()&0x80 != 0
	}
}

func (c *copier) bytes() { c.emit(c.read(c.uint())...) }

func (c *copier) vector(item func()) { c.extend(0, item) }

// extend copies a vector to which the caller will add items, and returns its old length.
func (c *copier) extend(added uint64, item func()) uint64 {
	n := c.readUint()
	c.out = binary.AppendUvarint(c.out, n+added)
	for i := uint64(0); i < n && c.err == nil; i++ {
		item()
	}
	return n
}

// sized has rewrite consume all of body, and emits the result after its new length.
func (c *copier) sized(body []byte, rewrite func()) {
	if c.err != nil {
		return
	}
	rest, before := c.in, c.out
	c.in, c.out = body, nil
	rewrite()
	if len(c.in) > 0 {
		c.fail("it has stray bytes")
	}
	c.out = append(binary.AppendUvarint(before, uint64(len(c.out))), c.out...)
	if c.err == nil {
		c.in = rest
	}
}

const wideSize = 5

// reserve emits room for putWide.
func (c *copier) reserve() []byte {
	c.emit(make([]byte, wideSize)...)
	return c.out[len(c.out)-wideSize:]
}

// putWide writes a signed number that is not negative, in a size that does not depend on it.
func putWide(b []byte, n int) {
	for i := range wideSize {
		b[i] = byte(n>>(7*i)) | 0x80
	}
	b[wideSize-1] &^= 0x80
}
