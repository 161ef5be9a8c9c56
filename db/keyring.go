package db

import (
	"github.com/slatekv/slatekv/internal/base/crypt"
)

// A KeyID is a string of 1 to 255 bytes that names a master key. It is stored in clear.
type KeyID = crypt.KeyID

// A Keyring holds the master keys of an encrypted database. It must not be changed
// while it is in use.
//
// To rotate, add a key, make it current and reopen. The old key can go after a full
// compaction, once no checkpoint or retained WAL is older than that.
//
// Keys is a map[KeyID][]byte of 32 random bytes each, and Current names the one for new
// objects. Printing a Keyring shows only the names.
type Keyring = crypt.Keyring
