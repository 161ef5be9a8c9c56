package db

import (
	"github.com/slatekv/slatekv/internal/base/crypt"
)

// A KeyID is a string of 1 to 255 bytes that names a master key. It is stored in clear.
type KeyID = crypt.KeyID

// A Keyring holds the master keys of an encrypted database. It must not be changed
// while it is in use.
//
// To rotate, add a key, make it current, reopen and run a full compaction. History,
// checkpoints, clones and backups still need the old key, so keep it until [Describe]
// lists it for neither the database nor any copy.
//
// Keys is a map[KeyID][]byte of 32 random bytes each, and Current names the one for new
// objects. Printing a Keyring shows only the names.
type Keyring = crypt.Keyring
