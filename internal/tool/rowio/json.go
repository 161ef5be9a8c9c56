package rowio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A fieldSet finds duplicates more cheaply than the decoder, and names them.
var decoderOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true)}

// A jsonParser reads one line of JSON Lines at a time.
type jsonParser struct {
	fields    Fields
	members   []member // the key's first
	line      bytes.Buffer
	decoder   jsontext.Decoder
	unescaped []byte
}

func (p *jsonParser) parse(line []byte, row *builder) error {
	p.line = *bytes.NewBuffer(line) // the decoder reads a Buffer in place
	p.decoder.Reset(&p.line, decoderOptions...)
	var err error
	if p.fields.named() {
		err = p.record(line, row)
	} else {
		err = p.row(row)
	}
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

// object calls visit with the name of each member, whose value visit must then read.
func (p *jsonParser) object(visit func(name []byte) error) error {
	if kind := p.decoder.PeekKind(); kind == '[' {
		return errors.New("this is a JSON array, not an object a line; convert it with `jq -c '.[]'`")
	} else if kind != '{' {
		return errors.New(`want an object such as {"key":"k","value":"v"}`)
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return err
	}
	for p.decoder.PeekKind() != '}' {
		name, err := p.decoder.ReadValue()
		if err != nil {
			return err
		}
		if err := visit(p.unquote(name)); err != nil {
			return err
		}
	}
	_, err := p.decoder.ReadToken()
	return err
}

// row reads an object as export writes it.
func (p *jsonParser) row(row *builder) error {
	var seen fieldSet
	err := p.object(func(name []byte) error {
		f, ok := fieldNamed(name)
		if !ok {
			return fmt.Errorf("unknown field %.40q; the fields are key, value, key_base64, value_base64 and expires, unless --key names a record's own", name)
		}
		if err := seen.add(f); err != nil {
			return err
		}
		value, err := p.decoder.ReadValue()
		if err != nil {
			return err
		}
		text, err := p.text(fieldNames[f], f, value, row.hex)
		if err != nil {
			return err
		}
		return row.set(f, text)
	})
	if err != nil {
		return err
	}
	return seen.check()
}

// A member is a field that the user has named, and its value on the current line.
type member struct {
	name     string
	field    field
	optional bool
	value    jsontext.Value
}

func membersOf(f Fields) (all []member) {
	for _, name := range f.Key {
		all = append(all, member{name: name, field: keyText})
	}
	if f.Value != "" {
		all = append(all, member{name: f.Value, field: valueText})
	}
	if name := f.expiry(); name != "" {
		all = append(all, member{name: name, field: expires, optional: f.Expires == ""})
	}
	return all
}

// record reads any object that has the named fields.
func (p *jsonParser) record(line []byte, row *builder) error {
	if err := p.findMembers(line); err != nil {
		return err
	}
	for i, m := range p.members {
		if m.value == nil && m.optional {
			continue
		} else if m.value == nil {
			return fmt.Errorf("%q is missing", m.name)
		}
		text, err := p.text(m.name, m.field, m.value, false)
		if err != nil {
			return err
		}
		if m.field == keyText {
			err = row.addKeyPart(text, i, len(p.fields.Key))
		} else {
			err = row.set(m.field, text)
		}
		if err != nil {
			return err
		}
	}
	if p.fields.Value == "" {
		return row.set(valueText, bytes.TrimSpace(line))
	}
	return nil
}

func (p *jsonParser) findMembers(line []byte) error {
	for i := range p.members {
		p.members[i].value = nil
	}
	return p.object(func(name []byte) error {
		first := slices.IndexFunc(p.members, func(m member) bool { return m.name == string(name) })
		value, err := p.decoder.ReadValue()
		if err != nil || first < 0 {
			return err
		}
		found := p.members[first]
		if found.value != nil {
			return fmt.Errorf("%q appears twice", found.name)
		}
		end := int(p.decoder.InputOffset())
		for i, m := range p.members {
			if m.name == found.name { // one field may be both the key and the value
				p.members[i].value = line[end-len(value) : end]
			}
		}
		return nil
	})
}

// text returns what a JSON value stands for as field f: a string's content, or else
// the JSON itself, so that no digit of a number is lost.
func (p *jsonParser) text(name string, f field, value jsontext.Value, hex bool) ([]byte, error) {
	switch kind := value.Kind(); {
	case kind == '"':
		return p.unquote(value), nil
	case f == expires && kind == 'n':
		return nil, nil
	case f == expires && kind == '0', !hex && f == keyText && kind == '0', !hex && f == valueText:
		return value, nil
	default:
		return nil, fmt.Errorf("%q must be a string, not %s", name, kindNames[kind])
	}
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
