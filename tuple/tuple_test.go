package tuple_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/tuple"
)

// sorts checks that keys of two values of one type, in each pair of directions, sort as the
// values do, are prefixes only of their own extensions, and parse back.
func sorts[T any](t *testing.T, draw func(*rand.Rand) T, compare func(a, b T) int) {
	t.Run(fmt.Sprintf("%T", *new(T)), func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		turn := func(value any, sign int) any {
			if sign < 0 {
				return tuple.Desc(value)
			}
			return value
		}
		for range 10_000 {
			first, second := 1-2*r.IntN(2), 1-2*r.IntN(2)
			a, b, x, y := draw(r), draw(r), draw(r), draw(r)
			if r.IntN(4) == 0 {
				x = a
			}
			ab, xy := tuple.Key(turn(a, first), turn(b, second)), tuple.Key(turn(x, first), turn(y, second))
			if bytes.Compare(ab, xy) != cmp.Or(first*compare(a, x), second*compare(b, y)) {
				t.Fatalf("(%v, %v) and (%v, %v), in directions %d and %d, give %x and %x", a, b, x, y, first, second, ab, xy)
			}
			if bytes.HasPrefix(xy, tuple.Key(turn(a, first))) != (compare(a, x) == 0) {
				t.Fatalf("%v is wrong as a prefix of (%v, %v)", a, x, y)
			}
			if err := tuple.Parse(ab, turn(&x, first), turn(&y, second)); err != nil || compare(a, x) != 0 || compare(b, y) != 0 {
				t.Fatalf("(%v, %v) comes back as (%v, %v), %v", a, b, x, y, err)
			}
		}
	})
}

// integer draws a number near a power of two, where encodings change their length.
func integer(r *rand.Rand) uint64 {
	return (1<<r.IntN(64))*(1-2*r.Uint64N(2)) + r.Uint64N(5) - 2
}

// text draws the bytes that need escapes.
func text(r *rand.Rand) (b []byte) {
	for range r.IntN(4) {
		b = append(b, "\x00\x01a\xfe\xff"[r.IntN(5)])
	}
	return b
}

type (
	userID string
	stamp  time.Time
)

func TestKeysSortAsTheirValues(t *testing.T) {
	sorts(t, text, bytes.Compare)
	sorts(t, func(r *rand.Rand) userID { return userID(text(r)) }, cmp.Compare)
	sorts(t, func(r *rand.Rand) [2]byte { return [2]byte(append(text(r), 0, 0)) }, func(a, b [2]byte) int { return bytes.Compare(a[:], b[:]) })
	sorts(t, integer, cmp.Compare)
	sorts(t, func(r *rand.Rand) int64 { return int64(integer(r)) }, cmp.Compare)
	sorts(t, func(r *rand.Rand) int8 { return int8(r.Int()) }, cmp.Compare)
	sorts(t, func(r *rand.Rand) float64 {
		return []float64{0, math.Copysign(0, -1), math.Inf(1), math.Inf(-1), math.Ldexp(r.NormFloat64(), r.IntN(2000)-1000), r.NormFloat64()}[r.IntN(6)]
	}, cmp.Compare)
	sorts(t, func(r *rand.Rand) bool { return r.IntN(2) == 0 }, func(a, b bool) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	moment := func(r *rand.Rand) time.Time {
		seconds := []int64{time.Time{}.Unix(), -1, 0, int64(integer(r)) >> 24}[r.IntN(4)]
		return time.Unix(seconds, int64(integer(r)%1e9)).In(time.FixedZone("", r.IntN(3)*3600))
	}
	sorts(t, moment, time.Time.Compare)
	sorts(t, func(r *rand.Rand) stamp { return stamp(moment(r)) }, func(a, b stamp) int { return time.Time(a).Compare(time.Time(b)) })
}

func TestAllIntegersShareOneEncoding(t *testing.T) {
	for _, pair := range [][2]any{{7, uint8(7)}, {int16(300), uint64(300)}, {int64(math.MaxInt64), uint64(math.MaxInt64)}} {
		if a, b := tuple.Key(pair[0]), tuple.Key(pair[1]); !bytes.Equal(a, b) {
			t.Errorf("%v is %x or %x", pair[0], a, b)
		}
	}
}

func TestEncodingNeverChanges(t *testing.T) {
	key := tuple.Key("a\x00", -1, uint64(1<<63), true, 1.0, time.Unix(64, 1), tuple.Desc("a"))
	if got := fmt.Sprintf("%x", key); got != "6100ff0001"+"7f"+"ffc07fffffffffffffff0101"+"81"+"ffbff0000000000000"+"c04081"+"9efffe" {
		t.Error(got)
	}
}

func TestParseRefusesWhatDoesNotFit(t *testing.T) {
	for name, err := range map[string]error{
		"short":      tuple.Parse(tuple.Key("a"), new(string), new(int)),
		"too large":  tuple.Parse(tuple.Key(300), new(uint8)),
		"unsigned":   tuple.Parse(tuple.Key(uint64(1<<63)), new(int64)),
		"negative":   tuple.Parse(tuple.Key(-1), new(uint64)),
		"no pointer": tuple.Parse(tuple.Key(1), 1),
		"nil":        tuple.Parse(tuple.Key(1), nil),
		"type":       tuple.Parse(tuple.Key(1), new([]int)),
	} {
		if !errors.Is(err, db.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestKeyPanicsForATypeWithNoOrder(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("a map made a key")
		}
	}()
	tuple.Key(map[string]int{})
}

func FuzzParse(f *testing.F) {
	f.Add(tuple.Key("a", tuple.Desc(uint64(1<<63)), time.Unix(1, 2), 0.5))
	f.Fuzz(func(t *testing.T, key []byte) {
		var s, s2 string
		var n, n2 uint64
		if tuple.Parse(key, &s, tuple.Desc(&n), new(time.Time), new(float32)) != nil {
			return
		}
		if err := tuple.Parse(tuple.Key(s, n), &s2, &n2); err != nil || s != s2 || n != n2 {
			t.Fatal(s, n, err)
		}
	})
}

func BenchmarkKeyAndParse(b *testing.B) {
	for _, size := range []int{10, 100} {
		b.Run(fmt.Sprint(size, "-byte string"), func(b *testing.B) {
			text, at := strings.Repeat("x", size), time.Now()
			for b.Loop() {
				var number int64
				if err := tuple.Parse(tuple.Key(text, int64(size), at), &text, &number, &at); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
