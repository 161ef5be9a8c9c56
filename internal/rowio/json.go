package rowio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A fieldSet finds duplicates more cheaply than the decoder, and names them.
var decoderOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true)}

// A jsonParser reads one line of JSON Lines at a time.
type jsonParser struct {
	line      bytes.Buffer
	decoder   jsontext.Decoder
	unescaped []byte
}

func (p *jsonParser) parse(line []byte, row *builder) error {
	p.line = *bytes.NewBuffer(line) // the decoder reads a Buffer in place
	p.decoder.Reset(&p.line, decoderOptions...)
	err := p.object(row)
	if err == nil && len(bytes.TrimSpace(line[p.decoder.InputOffset():])) > 0 {
		return errors.New("more follows the object; put each on a line of its own, with no commas between them")
	}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case !ok:
		return err
	case !utf8.Valid(line):
		return errNotUTF8
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the object does not end on this line; the input is cut short, or needs `jq -c .` to put each object on one line")
	}
	return fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
}

func (p *jsonParser) object(row *builder) error {
	if kind := p.decoder.PeekKind(); kind == '[' {
		return errors.New("this is a JSON array, not an object a line; convert it with `jq -c '.[]'`")
	} else if kind != '{' {
		return errors.New(`want an object such as {"key":"k","value":"v"}`)
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	var seen fieldSet
	for p.decoder.PeekKind() != '}' {
		if err := p.member(row, &seen); err != nil {
			return err
		}
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	return seen.check()
}

func (p *jsonParser) member(row *builder, seen *fieldSet) error {
	name, err := p.decoder.ReadValue()
	if err != nil {
		return err
	}
	f, ok := fieldNamed(p.unquote(name))
	if !ok {
		return fmt.Errorf("unknown field %.40q; the fields are key, value, key_base64, value_base64 and expires", p.unquote(name))
	}
	if err := seen.add(f); err != nil {
		return err
	}
	value, err := p.decoder.ReadValue()
	if err != nil || f == expires && value.Kind() == 'n' {
		return err
	} else if value.Kind() != '"' {
		return fmt.Errorf("%q must be a string, not %s", fieldNames[f], kindNames[value.Kind()])
	}
	return row.set(f, p.unquote(value))
}

var kindNames = map[jsontext.Kind]string{'n': "null", 't': "true", 'f': "false", '0': "a number", '{': "an object", '[': "an array"}

// unquote returns the text of a string that the decoder has accepted.
func (p *jsonParser) unquote(quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	p.unescaped, _ = jsontext.AppendUnquote(p.unescaped[:0], quoted) // it is valid
	return p.unescaped
}
