package db

import (
	"fmt"

	"github.com/slatekv/slatekv/internal/crypt"
)

// A KeyID is a string of 1 to 255 bytes that names a master key. It is stored in clear.
type KeyID = crypt.KeyID

// A Keyring holds the master keys of an encrypted database. It must not be changed
// while it is in use.
//
// To rotate, add a key, make it current and reopen. The old key can go after a full
// compaction, once no checkpoint or retained WAL is older than that.
type Keyring struct {
	Current KeyID            // the key for new objects
	Keys    map[KeyID][]byte // 32 random bytes each
}

// Format prints the names of the keys, and never their bytes.
func (k Keyring) Format(f fmt.State, verb rune) { crypt.Keyring(k).Format(f, verb) }

// MarshalText does the same for JSON and structured logs.
func (k Keyring) MarshalText() ([]byte, error) { return crypt.Keyring(k).MarshalText() }
