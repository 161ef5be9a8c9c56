package rowcache

import "github.com/slatekv/slatekv/internal/base/offheap"

// A position counts the bytes ever appended to a log. Only its low 31 bits matter.
type position uint32

const positionMask = 1<<31 - 1

// A log is a queue of bytes, kept in equal pages. Rows run across page boundaries.
type log struct {
	pages      [][]byte // pages[0] holds the tail
	head, tail position
	shift      uint   // log2 of the page size
	scratch    []byte // holds a view that crosses pages
}

func (l *log) used() int64     { return int64(l.head - l.tail) }
func (l *log) pageSize() int64 { return 1 << l.shift }

// from returns the rest of the page that holds pos.
func (l *log) from(pos position) []byte {
	inPage := position(1)<<l.shift - 1
	n := (pos - l.tail&^inPage) & positionMask
	return l.pages[n>>l.shift][n&inPage:]
}

// prefetch loads the cache lines of a row of about n bytes at once, so that their
// misses overlap instead of waiting for the header's.
func (l *log) prefetch(pos position, n int) (sum uint64) {
	const line, most = 64, 5 << 10
	b := l.from(pos)
	b = b[:min(n, most, len(b))]
	for i := 0; i < len(b); i += line {
		sum += uint64(b[i])
	}
	return sum
}

// view returns n bytes, which are valid until the next call on the log.
func (l *log) view(pos position, n int) []byte {
	if n == 0 {
		return nil
	}
	if b := l.from(pos); len(b) >= n {
		return b[:n]
	}
	l.scratch = l.appendTo(l.scratch[:0], pos, n)
	return l.scratch
}

func (l *log) appendTo(dst []byte, pos position, n int) []byte {
	for n > 0 {
		b := l.from(pos)
		b = b[:min(n, len(b))]
		dst = append(dst, b...)
		pos, n = pos+position(len(b)), n-len(b)
	}
	return dst
}

// write overwrites bytes from pos on, and returns the position after them.
func (l *log) write(pos position, b []byte) position {
	for len(b) > 0 {
		n := copy(l.from(pos), b)
		pos, b = pos+position(n), b[n:]
	}
	return pos
}

// extend adds n bytes of arbitrary content at the head, and returns their position.
func (l *log) extend(n int) position {
	pos := l.head
	l.head += position(n)
	for int64(len(l.pages))<<l.shift < int64(l.tail)&(l.pageSize()-1)+l.used() {
		l.pages = append(l.pages, offheap.Alloc(1<<l.shift))
	}
	return pos
}

// drop removes n bytes from the tail.
func (l *log) drop(n int) {
	for passed := (int64(l.tail)&(l.pageSize()-1) + int64(n)) >> l.shift; passed > 0; passed-- {
		offheap.Free(l.pages[0])
		l.pages[0], l.pages = nil, l.pages[1:]
	}
	l.tail += position(n)
}

// rotate moves n bytes from the tail to the head, and returns their new position.
func (l *log) rotate(n int) position {
	start := l.extend(n)
	for done := 0; done < n; {
		b := l.from(l.tail + position(done))
		done += copy(l.from(start+position(done)), b[:min(n-done, len(b))])
	}
	l.drop(n)
	return start
}

func (l *log) release() {
	for _, page := range l.pages {
		offheap.Free(page)
	}
	*l = log{shift: l.shift}
}
