package offheap

import (
	"bytes"
	"testing"
)

func TestGrowingKeepsTheContentAndFreeingReturnsEverything(t *testing.T) {
	before := Lent()
	var b, want []byte
	for i := range 3000 {
		chunk := bytes.Repeat([]byte{byte(i)}, 1000)
		b, want = append(Grow(b, len(chunk)), chunk...), append(want, chunk...)
	}
	if !bytes.Equal(b, want) {
		t.Error("the content changed as the buffer grew")
	}
	if got := Lent() - before; got != int64(cap(b)) {
		t.Errorf("%d bytes are lent, want only the last buffer's %d", got, cap(b))
	}
	Free(b)
	Trim()
	if Lent() != before {
		t.Errorf("%d bytes are still lent", Lent()-before)
	}
	b[0]++ // a stray reference must not crash
}

func TestPoisonExposesMisuseOfBuffersOfEverySize(t *testing.T) {
	defer Poison()()
	for _, n := range []int{1, 1000, Min, 3 * Min} {
		b := Alloc(n)
		clear(b)
		Free(b[:0])
		if b[0] == 0 || b[n-1] == 0 {
			t.Errorf("a freed buffer of %d bytes kept its content", n)
		}
		again := Alloc(n)
		if &again[0] != &b[0] {
			t.Errorf("a freed buffer of %d bytes was not reused", n)
		}
		Free(again)
		if !panics(func() { Free(again) }) {
			t.Errorf("a buffer of %d bytes was freed twice", n)
		}
	}
}

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}

func TestFreedBuffersStayResidentOnlyAsBudgetsAllow(t *testing.T) {
	Trim()
	withdraw := AllowSpare(16 << 20)
	var buffers [32][]byte
	for i := range buffers {
		buffers[i] = Alloc(1 << 20)
	}
	for _, b := range buffers {
		Free(b)
	}
	if warm != 16<<20 {
		t.Errorf("%d bytes are kept, want 16 MiB", warm)
	}
	withdraw()
	if warm > minWarm {
		t.Errorf("%d bytes are kept after the budget has gone", warm)
	}
}
