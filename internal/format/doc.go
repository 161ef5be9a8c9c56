// Package format groups the stored encodings other than tables. It has no code of its own.
//
// These packages are pure: they turn values into bytes and back, and make no request. What a
// release has stored must decode for ever, so no number in them is ever reused. A decoder
// trusts nothing, and reports damage as an error. See docs/formats.md.
//
//   - layout names objects, and defines the numbers from which names are made.
//   - frame is the envelope, with its format version and checksum.
//   - record maps structs to the protocol-buffer wire format.
//   - batch encodes writes, in the bytes that the WAL stores.
package format
