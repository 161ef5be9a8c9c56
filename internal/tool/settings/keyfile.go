package settings

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/base/crypt"
)

const (
	keySize = 32
	keyForm = "32 bytes in hex or base64, as `openssl rand -hex 32` writes them"

	// bareKeyName is the name of the key in a file that holds nothing else.
	bareKeyName db.KeyID = "default"
)

// readKeyring returns nil for an empty path. Its errors quote nothing that may be a key.
func readKeyring(path string) (*db.Keyring, error) {
	if path == "" {
		return nil, nil
	}
	text, err := readText(path)
	if errors.Is(err, fs.ErrNotExist) && decodeKey(path) != nil {
		return nil, fmt.Errorf("%w key file: give the path of a file that holds the key, not the key itself", db.ErrInvalid)
	}
	var ring *db.Keyring
	if err == nil {
		ring, err = parseKeyring(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%w key file %s: %w", db.ErrInvalid, path, err)
	}
	return ring, nil
}

func parseKeyring(text string) (*db.Keyring, error) {
	if key := decodeKey(text); key != nil {
		return &db.Keyring{Current: bareKeyName, Keys: map[db.KeyID][]byte{bareKeyName: key}}, nil
	}
	if !strings.Contains(text, "keys") {
		return nil, errors.New("it must hold a [keys] table, or one key of " + keyForm)
	}
	var file struct {
		Current db.KeyID            `toml:"current"`
		Keys    map[db.KeyID]string `toml:"keys"`
	}
	meta, err := toml.Decode(text, &file)
	if err != nil {
		return nil, syntaxError(err)
	}
	if len(meta.Undecoded()) > 0 {
		return nil, errors.New("it may hold only current and a [keys] table")
	}
	ring := &db.Keyring{Current: file.Current, Keys: map[db.KeyID][]byte{}}
	for _, name := range slices.Sorted(maps.Keys(file.Keys)) {
		if name == "" || len(name) > crypt.MaxKeyID || decodeKey(string(name)) != nil {
			return nil, fmt.Errorf("a key's name is stored in clear: it must have 1 to %d bytes, and not look like a key", crypt.MaxKeyID)
		}
		ring.Keys[name] = decodeKey(file.Keys[name])
		if ring.Keys[name] == nil {
			return nil, fmt.Errorf("the key named %.16q must be %s", name, keyForm)
		}
	}
	if ring.Keys[ring.Current] == nil {
		return nil, errors.New("current, above the [keys] table, must be the name of one of its keys")
	}
	return ring, nil
}

// decodeKey returns nil unless text is a key.
func decodeKey(text string) []byte {
	for _, decode := range []func(string) ([]byte, error){hex.DecodeString, base64.StdEncoding.DecodeString} {
		if key, err := decode(strings.TrimSpace(text)); err == nil && len(key) == keySize {
			return key
		}
	}
	return nil
}
