// Package record maps structs to the protocol-buffer wire format. One function
// for each struct lists its fields, and serves both to encode and to decode.
package record

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errWrongType = errors.New("a field has the wrong type or size")

// A Codec is handed to a [Schema]. When decoding it holds one stored field, and
// the schema is called once for each.
type Codec struct {
	encoding bool
	out      []byte

	number  protowire.Number
	kind    protowire.Type
	integer uint64
	payload []byte
	whole   []byte // the field with its tag; nil once the schema has claimed it
	err     error
}

// A Schema lists the fields of T by calling this package's functions on them.
type Schema[T any] func(*Codec, *T)

// Encode appends v to dst. Zero fields are left out.
func Encode[T any](dst []byte, v *T, schema Schema[T]) []byte {
	c := Codec{encoding: true, out: dst}
	schema(&c, v)
	return c.out
}

// Decode fills v, whose byte slices then point into data.
func Decode[T any](data []byte, v *T, schema Schema[T]) error {
	var c Codec
	for len(data) > 0 && c.err == nil {
		var n int
		if c.number, c.kind, n = protowire.ConsumeField(data); n < 0 {
			return protowire.ParseError(n)
		}
		c.whole, data = data[:n], data[n:]
		_, _, n = protowire.ConsumeTag(c.whole)
		if c.kind == protowire.BytesType {
			c.payload, _ = protowire.ConsumeBytes(c.whole[n:])
		} else {
			c.integer, _ = protowire.ConsumeVarint(c.whole[n:])
		}
		schema(&c, v)
	}
	return c.err
}

func (c *Codec) claims(n protowire.Number, kind protowire.Type) bool {
	if c.encoding || c.number != n {
		return false
	}
	c.whole = nil
	if c.kind != kind {
		c.err = errWrongType
	}
	return c.err == nil
}

func (c *Codec) put(n protowire.Number, b []byte) {
	c.out = protowire.AppendBytes(protowire.AppendTag(c.out, n, protowire.BytesType), b)
}

// Int declares an integer field.
func Int[T ~uint64 | ~int64 | ~uint8 | ~int](c *Codec, n protowire.Number, v *T) {
	if c.encoding && *v != 0 {
		c.out = protowire.AppendVarint(protowire.AppendTag(c.out, n, protowire.VarintType), uint64(*v))
	} else if c.claims(n, protowire.VarintType) {
		*v = T(c.integer)
	}
}

// Bool declares a boolean field.
func Bool(c *Codec, n protowire.Number, v *bool) {
	i := protowire.EncodeBool(*v)
	Int(c, n, &i)
	if !c.encoding {
		*v = i != 0
	}
}

// Bytes declares a field of text or bytes.
func Bytes[T ~string | ~[]byte](c *Codec, n protowire.Number, v *T) {
	if c.encoding && len(*v) > 0 {
		c.put(n, []byte(*v))
	} else if c.claims(n, protowire.BytesType) {
		*v = T(c.payload[:len(c.payload):len(c.payload)])
	}
}

// ID declares a field of sixteen bytes.
func ID[T ~[16]byte](c *Codec, n protowire.Number, v *T) {
	if id := [16]byte(*v); c.encoding && id != [16]byte{} {
		c.put(n, id[:])
	} else if c.claims(n, protowire.BytesType) {
		if len(c.payload) != len(id) {
			c.err = errWrongType
			return
		}
		*v = T([16]byte(c.payload))
	}
}

// Struct declares a nested record.
func Struct[T any](c *Codec, n protowire.Number, v *T, schema Schema[T]) {
	if c.encoding {
		c.put(n, Encode(nil, v, schema))
	} else if c.claims(n, protowire.BytesType) {
		c.err = Decode(c.payload, v, schema)
	}
}

// List declares a repeated nested record.
func List[T any](c *Codec, n protowire.Number, list *[]T, schema Schema[T]) {
	if c.encoding {
		var scratch []byte
		for i := range *list {
			scratch = Encode(scratch[:0], &(*list)[i], schema)
			c.put(n, scratch)
		}
	} else if c.claims(n, protowire.BytesType) {
		var zero T
		*list = append(*list, zero)
		c.err = Decode(c.payload, &(*list)[len(*list)-1], schema)
	}
}

// Unknown holds the fields that a later release added, so that they survive
// being decoded and encoded by this one.
type Unknown []byte

// Rest declares where unknown fields go. It comes last in a schema.
func Rest(c *Codec, u *Unknown) {
	if c.encoding {
		c.out = append(c.out, *u...)
	} else {
		*u = append(*u, c.whole...)
	}
}
