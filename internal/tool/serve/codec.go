package serve

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// These codecs differ from Connect's own in two ways. They refuse an unknown field, because
// a misspelt condition must not make a write unconditional. And they count fields before they
// decode, because two bytes on the wire can become a hundred in memory.
type (
	binaryCodec struct{}
	jsonCodec   string // its name
)

// maxFields is enough for the most changes and the most conditions, with all of their fields.
const maxFields = 12 * maxItems

var errFields = fmt.Errorf("it has too many fields; a request may have %d keys, changes or conditions", maxItems)

func (binaryCodec) Name() string { return "proto" }

func (c binaryCodec) Marshal(m any) ([]byte, error) { return c.MarshalAppend(nil, m) }

func (binaryCodec) MarshalAppend(dst []byte, m any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(dst, m.(proto.Message))
}

func (binaryCodec) Unmarshal(data []byte, m any) error {
	message := m.(proto.Message)
	if _, err := countFields(data, message.ProtoReflect().Descriptor(), 0); err != nil {
		return err
	}
	return proto.Unmarshal(data, message)
}

// countFields adds those of an encoded message to count. No message of the service is recursive.
func countFields(data []byte, message protoreflect.MessageDescriptor, count int) (int, error) {
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return 0, protowire.ParseError(size)
		}
		count++
		field := message.Fields().ByNumber(number)
		switch {
		case field == nil || kind != wireType(field.Kind()):
			return 0, fmt.Errorf("%s has no field %d of that type in this release", message.Name(), number)
		case count > maxFields:
			return 0, errFields
		case field.Message() != nil:
			_, _, tag := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tag:])
			var err error
			if count, err = countFields(inner, field.Message(), count); err != nil {
				return 0, err
			}
		}
		data = data[size:]
	}
	return count, nil
}

// wireType knows the kinds of field that the service has.
func wireType(kind protoreflect.Kind) protowire.Type {
	if kind == protoreflect.MessageKind || kind == protoreflect.BytesKind || kind == protoreflect.StringKind {
		return protowire.BytesType
	}
	return protowire.VarintType
}

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(m any) ([]byte, error) { return protojson.Marshal(m.(proto.Message)) }

// quotedInput matches the end of a decoder's error, where that quotes what may be a key.
var quotedInput = regexp.MustCompile(`(?s)(invalid value(?: for \w+ field \w+)?|unexpected token|in string).*`)

func (jsonCodec) Unmarshal(data []byte, m any) error {
	// Base64 has neither of these, and every field and element follows one.
	if bytes.Count(data, []byte(","))+bytes.Count(data, []byte("{")) > maxFields {
		return errFields
	}
	err := protojson.Unmarshal(data, m.(proto.Message))
	if err == nil {
		return nil
	}
	text := quotedInput.ReplaceAllString(fmt.Sprintf("%.200s", err), "$1")
	return errors.New(text + " (keys and values are base64 in JSON)")
}
