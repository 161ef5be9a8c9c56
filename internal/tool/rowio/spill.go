package rowio

import "slices"

const spillChunk = 64 << 10

// A spill gathers text whose end has not been seen. It never moves what it holds, so
// input that is refused at a limit costs that limit, and not the several times as much
// that a growing slice leaves behind.
type spill struct {
	chunks [][]byte
	size   int
}

func (s *spill) write(text []byte) {
	for len(text) > 0 {
		used := s.size % spillChunk
		if used == 0 {
			s.chunks = append(s.chunks, make([]byte, spillChunk))
		}
		n := copy(s.chunks[len(s.chunks)-1][used:], text)
		text, s.size = text[n:], s.size+n
	}
}

// drain appends the text to dst, and empties s.
func (s *spill) drain(dst []byte) []byte {
	dst = slices.Grow(dst, s.size)
	for i, chunk := range s.chunks {
		dst = append(dst, chunk[:min(spillChunk, s.size-i*spillChunk)]...)
	}
	*s = spill{}
	return dst
}
