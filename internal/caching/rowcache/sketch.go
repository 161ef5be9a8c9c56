package rowcache

import "sync/atomic"

// A sketch estimates counts from above: a count-min sketch with conservative
// update. A key's four 4-bit counters lie in one word, so it costs one cache miss.
// The zero sketch counts nothing.
type sketch struct{ words words }

// counters returns a key's word and the offsets of its counters in it.
func (k *sketch) counters(t tag) (*uint64, [4]uint8) {
	x := uint64(t) * golden
	word := &k.words.at[int(t)&(len(k.words.at)-1)]
	return word, [4]uint8{uint8(x>>60) & 12, uint8(x>>56)&12 + 16, uint8(x>>52)&12 + 32, uint8(x>>48)&12 + 48}
}

func (k *sketch) estimate(t tag) count {
	if k.words.at == nil {
		return 0
	}
	word, at := k.counters(t)
	w := atomic.LoadUint64(word)
	return count(min(w>>at[0]&15, w>>at[1]&15, w>>at[2]&15, w>>at[3]&15))
}

// prefetch loads a key's word, so that its cache miss overlaps the index's.
func (k *sketch) prefetch(t tag) {
	if k.words.at != nil {
		word, _ := k.counters(t)
		atomic.LoadUint64(word)
	}
}

func (k *sketch) increment(t tag) { k.raise(t, min(k.estimate(t)+1, maxCount)) }

// raise makes a key's estimate at least n.
func (k *sketch) raise(t tag, n count) {
	if k.words.at == nil {
		return
	}
	word, at := k.counters(t)
	w := *word
	for _, shift := range at {
		old := w >> shift & 15
		w += (max(old, uint64(n)) - old) << shift
	}
	if w != *word {
		atomic.StoreUint64(word, w)
	}
}

func (k *sketch) halve() {
	for i, w := range k.words.at {
		k.words.at[i] = w >> 1 & 0x7777777777777777
	}
}
