package tool

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

// with gives cmd some of the flags below, which mean the same on every command.
func with(cmd *cobra.Command, flags ...func(*cobra.Command)) *cobra.Command {
	for _, add := range flags {
		add(cmd)
	}
	return cmd
}

func (t *tool) hexFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.hex, "hex", false, "keys and values are hexadecimal, in and out")
}

func (t *tool) jsonFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
}

func (t *tool) checkpointFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.checkpoint, "checkpoint", "", "read the checkpoint with this `NAME`, not the present")
}

func (t *tool) noPinFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.noPin, "no-pin", false, "write nothing to the store, though a long read may then expire")
}

func (t *tool) yesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.yes, "yes", false, "do not ask")
}

func (t *tool) writerFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&t.takeover, "takeover", false, "go ahead even if the database has a live writer, which stops it")
	cmd.Flags().Uint64Var(&t.generation, "generation", 0, "write as generation `N`, if the database's writers carry one")
}

// rowWriterFlags are those of a command that calls openWriter.
func (t *tool) rowWriterFlags(cmd *cobra.Command) {
	t.writerFlags(cmd)
	cmd.Flags().BoolVar(&t.encrypt, "encrypt", false, "encrypt an existing database from now on with the key file's current key")
}

// bytes returns what an argument stands for.
func (t *tool) bytes(name, arg string) ([]byte, error) {
	if !t.hex {
		return []byte(arg), nil
	}
	b, err := hex.DecodeString(arg)
	if err != nil {
		return nil, fmt.Errorf("with --hex, %s must be pairs of hexadecimal digits: %w", name, err)
	}
	return b, nil
}

// key is like bytes, and refuses a key before any writer is disturbed for it.
func (t *tool) key(arg string) ([]byte, error) {
	key, err := t.bytes("KEY", arg)
	if err == nil && (len(key) == 0 || len(key) > db.MaxKeySize) {
		err = fmt.Errorf("KEY has %d bytes, and must have 1 to %d", len(key), db.MaxKeySize)
	}
	return key, err
}

// bounds are the arguments that choose keys. An empty one excludes nothing.
type bounds struct{ from, to, prefix string }

func (b *bounds) flags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&b.from, "from", "", "start at this `KEY`")
	cmd.Flags().StringVar(&b.to, "to", "", "stop before this `KEY`")
	cmd.Flags().StringVar(&b.prefix, "prefix", "", "take only keys that start with `PREFIX`")
}

// keys returns the range that lies within all of b.
func (t *tool) keys(b bounds) (db.Range, error) {
	from, badFrom := t.bytes("the first key", b.from)
	to, badTo := t.bytes("the end key", b.to)
	prefix, badPrefix := t.bytes("the prefix", b.prefix)
	keys := db.Prefix(prefix)
	if bytes.Compare(from, keys.Start) > 0 {
		keys.Start = from
	}
	if len(to) > 0 && (len(keys.End) == 0 || bytes.Compare(to, keys.End) < 0) {
		keys.End = to
	}
	return keys, cmp.Or(badFrom, badTo, badPrefix)
}
