// Package tuple builds keys from several values, so that the keys sort as the values do:
// by the first, then by the second, and so on.
//
// A value is a string, a slice or an array of bytes (such as a UUID), a bool, an integer, a
// float or a [time.Time], or a type that is defined as one of those. [Desc] reverses the order
// of one. The key of the first few values is a prefix of the whole key, so
// db.Prefix(tuple.Key("user", 7)) is all the keys that begin with those two values, and none
// that begin with "users", or with "user" and 70.
//
// A key does not record the types of its values. Keys that share a prefix must agree on the
// type and the direction of the value after it, and [Parse] must be given the same. All
// integers count as one type, as do all floats, and strings with bytes.
//
// The encoding is that of github.com/google/orderedcode, and will not change.
package tuple

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/google/orderedcode"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Descending is a value that sorts in reverse, or a pointer to one for [Parse].
type Descending struct{ value any }

// Desc makes a value sort from high to low, such as a time for "newest first".
func Desc(value any) Descending { return Descending{value} }

var byteType, timeType = reflect.TypeFor[byte](), reflect.TypeFor[time.Time]()

// Key returns the key of values. It panics if one has a type that it cannot encode, as that
// is a mistake in the program and not in its data.
func Key(values ...any) []byte {
	var key []byte
	for _, value := range values {
		v, direct := open(value)
		for _, item := range items(v) {
			key, _ = orderedcode.Append(key, direct(item)) // it fails only for other types
		}
	}
	return key
}

// open returns what is inside any Desc, and a function that gives an item its direction.
func open(value any) (reflect.Value, func(any) any) {
	if d, ok := value.(Descending); ok {
		return reflect.ValueOf(d.value), orderedcode.Decr
	}
	return reflect.ValueOf(value), func(item any) any { return item }
}

// items returns the items of orderedcode that stand for v.
func items(v reflect.Value) []any {
	switch {
	case v.Kind() == reflect.String:
		return []any{v.String()}
	case v.CanInt() && v.Int() < math.MaxInt64:
		return []any{v.Int()}
	case v.CanInt():
		return items(reflect.ValueOf(uint64(v.Int())))
	case v.CanUint() && v.Uint() < math.MaxInt64:
		return []any{int64(v.Uint())}
	case v.CanUint(): // the highest int64, and how far beyond it
		return []any{int64(math.MaxInt64), v.Uint() - math.MaxInt64}
	case v.CanFloat():
		return []any{v.Float()}
	case v.Kind() == reflect.Bool && v.Bool():
		return []any{int64(1)}
	case v.Kind() == reflect.Bool:
		return []any{int64(0)}
	case isBytes(v):
		data := make([]byte, v.Len())
		reflect.Copy(reflect.ValueOf(data), v)
		return []any{string(data)}
	case isTime(v):
		t := v.Convert(timeType).Interface().(time.Time)
		return []any{t.Unix(), int64(t.Nanosecond())}
	}
	panic("tuple: a key cannot hold a value of kind " + v.Kind().String())
}

func isBytes(v reflect.Value) bool {
	return (v.Kind() == reflect.Slice || v.Kind() == reflect.Array) && v.Type().Elem() == byteType
}

func isTime(v reflect.Value) bool { return v.Kind() == reflect.Struct && v.CanConvert(timeType) }

// Parse reads the first values of key into pointers, each inside [Desc] if its value was.
// Times come back in UTC. Its errors match db.ErrInvalid, but it cannot always tell that a
// type is wrong.
func Parse(key []byte, pointers ...any) error {
	p := parser{rest: string(key)}
	for i, pointer := range pointers {
		var v reflect.Value
		v, p.direct = open(pointer)
		if v.Kind() != reflect.Pointer || v.IsNil() {
			return fmt.Errorf("%w: tuple.Parse needs a pointer for value %d", kv.ErrInvalid, i+1)
		}
		p.parse(v.Elem())
		if p.err != nil {
			return fmt.Errorf("%w: value %d of the key is no %v: %w", kv.ErrInvalid, i+1, v.Type().Elem(), p.err)
		}
	}
	return nil
}

// A parser reads values until its first error.
type parser struct {
	rest   string
	direct func(any) any
	err    error
}

func next[T string | int64 | uint64 | float64](p *parser) (item T) {
	if p.err == nil {
		p.rest, p.err = orderedcode.Parse(p.rest, p.direct(&item))
	}
	return item
}

func (p *parser) inRange(is bool) {
	if !is && p.err == nil {
		p.err = errors.New("it is out of range")
	}
}

// integer returns the next integer as n plus beyond, which is zero unless n is the highest.
func (p *parser) integer() (n int64, beyond uint64) {
	n = next[int64](p)
	if n == math.MaxInt64 {
		beyond = next[uint64](p)
	}
	return n, beyond
}

func (p *parser) parse(v reflect.Value) {
	switch {
	case v.Kind() == reflect.String:
		v.SetString(next[string](p))
	case v.CanInt():
		n, beyond := p.integer()
		p.inRange(beyond == 0 && !v.OverflowInt(n))
		v.SetInt(n)
	case v.CanUint():
		n, beyond := p.integer()
		p.inRange(n >= 0 && beyond <= 1<<63 && !v.OverflowUint(uint64(n)+beyond))
		v.SetUint(uint64(n) + beyond)
	case v.CanFloat():
		f := next[float64](p)
		p.inRange(!v.OverflowFloat(f))
		v.SetFloat(f)
	case v.Kind() == reflect.Bool:
		n := next[int64](p)
		p.inRange(n == 0 || n == 1)
		v.SetBool(n == 1)
	case isBytes(v) && v.Kind() == reflect.Array:
		data := next[string](p)
		p.inRange(len(data) == v.Len())
		copy(v.Bytes(), data)
	case isBytes(v):
		v.SetBytes([]byte(next[string](p)))
	case isTime(v):
		seconds, nanos := next[int64](p), next[int64](p)
		p.inRange(0 <= nanos && nanos < 1e9)
		v.Set(reflect.ValueOf(time.Unix(seconds, nanos).UTC()).Convert(v.Type()))
	default:
		p.err = errors.New("a key cannot hold that type")
	}
}
