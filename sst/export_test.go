package sst

import "hash/crc32"

// Frames lists the frames of a sound table: blocks, partitions and the root.
func Frames(t *File) (frames []Span) {
	for i := range t.Len() {
		p, _ := t.ReadPartition(i, t.Frame(i).Cut(t.data, 0))
		for j := range p.Len() {
			frames = append(frames, p.Data(j))
		}
		frames = append(frames, t.Frame(i))
	}
	_, footer, _ := decodeFooter(t.data, t.Info.Size)
	return append(frames, Span{t.Info.RootOffset, footer})
}

// Forge makes every checksum of data, an altered copy of t, right again.
func Forge(t *File, data []byte) {
	frames := Frames(t)
	for _, f := range frames {
		body := data[f.Offset : f.End-checksumLen]
		le.PutUint32(data[f.End-checksumLen:], t.framer.checksum(body, f.Offset))
	}
	end := len(data) - checksumLen
	le.PutUint32(data[end:], crc32.Checksum(data[frames[len(frames)-1].End:end], castagnoli))
}
