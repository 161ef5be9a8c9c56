// Package crypt encrypts stored bytes with AES-256-GCM. Each object derives a
// key of its own from a named master key and a random salt, so a position
// within the object is a safe nonce.
package crypt

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Overhead is the number of bytes that sealing adds.
const Overhead = 16

// MaxKeyID is the longest name that a key may have.
const MaxKeyID = 255

// A KeyID names a master key. It is stored in clear. Empty means no encryption.
type KeyID string

// A Salt makes one object's key differ from every other's. It must be random.
type Salt [16]byte

// A Keyring holds the master keys of an encrypted database. To rotate, add a
// key and make it Current; the old one can go after a full compaction.
type Keyring struct {
	Current KeyID            // the key for new objects
	Keys    map[KeyID][]byte // 32 random bytes each
}

// Format prints the names of the keys and never their bytes.
func (k Keyring) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "keyring%q", slices.Sorted(maps.Keys(k.Keys)))
}

// MarshalText keeps the keys out of JSON and structured logs.
func (k Keyring) MarshalText() ([]byte, error) { return fmt.Append(nil, k), nil }

// Validate checks a keyring that a program supplied. A nil keyring is valid.
func Validate(k *Keyring) error {
	if k == nil {
		return nil
	}
	for id, key := range k.Keys {
		if id == "" || len(id) > MaxKeyID {
			return fmt.Errorf("%w: a key's name must have 1 to %d bytes", kv.ErrInvalid, MaxKeyID)
		}
		if len(key) != 32 {
			return fmt.Errorf("%w: encryption key %q has %d bytes, not 32", kv.ErrInvalid, id, len(key))
		}
	}
	if k.Keys[k.Current] == nil {
		return fmt.Errorf("%w: the keyring lacks its current key %q", kv.ErrInvalid, k.Current)
	}
	return nil
}

// A Cipher seals the parts of one object. The nil Cipher copies them unchanged.
type Cipher struct {
	id   KeyID
	aead cipher.AEAD
}

// New returns the cipher for the object with this salt, or nil if id is empty.
func New(k *Keyring, id KeyID, salt Salt) (*Cipher, error) {
	if id == "" {
		return nil, nil
	}
	if k == nil || k.Keys[id] == nil {
		return nil, fmt.Errorf("%w: the data is encrypted with key %q, which was not supplied", kv.ErrInvalid, id)
	}
	key, err := hkdf.Key(sha256.New, k.Keys[id], salt[:], "slatekv object", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &Cipher{id, aead}, err
}

// Seal appends the encrypted form of plain to dst, which may be plain[:0]. No
// two parts of an object may be sealed at the same position.
func (c *Cipher) Seal(dst, plain []byte, position uint64) []byte {
	if c == nil {
		return append(dst, plain...)
	}
	return c.aead.Seal(dst, nonce(position), plain, nil)
}

// Open reverses Seal; dst may be sealed[:0]. Callers verify a checksum first,
// so a failure means a wrong key rather than damage.
func (c *Cipher) Open(dst, sealed []byte, position uint64) ([]byte, error) {
	if c == nil {
		return append(dst, sealed...), nil
	}
	plain, err := c.aead.Open(dst, nonce(position), sealed, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: wrong encryption key: the data was not written with this key %q", kv.ErrInvalid, c.id)
	}
	return plain, nil
}

func nonce(position uint64) []byte {
	return binary.LittleEndian.AppendUint64(make([]byte, 4, 12), position)
}
