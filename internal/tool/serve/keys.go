package serve

import (
	"bytes"
	"slices"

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
func unreserved(keys db.Range) []db.Range {
	below, above := keys, keys
	if len(keys.End) == 0 || bytes.Compare(reserved.Start, keys.End) < 0 {
		below.End = reserved.Start
	}
	if bytes.Compare(reserved.End, keys.Start) > 0 {
		above.Start = reserved.End
	}
	return slices.DeleteFunc([]db.Range{below, above}, db.Range.Empty)
}
