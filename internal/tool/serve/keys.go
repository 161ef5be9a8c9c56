package serve

import (
	"bytes"

	"github.com/slatekv/slatekv/db"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// reservedPrefix starts the keys of receipts. No text in UTF-8 starts with it.
const reservedPrefix = "\xff\xffslatekv/"

var reserved = db.Prefix([]byte(reservedPrefix))

func checkKey(key []byte) error {
	if reserved.Contains(key) {
		return invalid("keys that start with %q are reserved", reservedPrefix)
	}
	return nil
}

func rangeOf(r *api.Range) (db.Range, error) {
	switch {
	case len(r.GetPrefix()) == 0:
		return db.Range{Start: r.GetStart(), End: r.GetEnd()}, nil
	case len(r.Start) > 0 || len(r.End) > 0:
		return db.Range{}, invalid("a range has either a prefix or bounds")
	}
	return db.Prefix(r.Prefix), nil
}

// unreserved returns the parts of keys that lie below and above the receipts, in order.
func unreserved(keys db.Range) (parts []db.Range) {
	for _, part := range []db.Range{below(keys, reserved.Start), from(keys, reserved.End)} {
		if !part.Empty() {
			parts = append(parts, part)
		}
	}
	return parts
}

func below(keys db.Range, end []byte) db.Range {
	if len(keys.End) == 0 || bytes.Compare(end, keys.End) < 0 {
		keys.End = end
	}
	return keys
}

func from(keys db.Range, start []byte) db.Range {
	if bytes.Compare(start, keys.Start) > 0 {
		keys.Start = start
	}
	return keys
}
