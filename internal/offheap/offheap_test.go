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
