package manifest

import (
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
)

// These are the types of a state's fields that the whole engine shares.
type (
	// An ID is sixteen random bytes that name a database, a pin, a checkpoint or a commit.
	ID = layout.ID
	// A Version numbers a state. Each commit adds one.
	Version = layout.Version
	// An Epoch numbers one tenure of a writer or a compactor.
	Epoch = layout.Epoch
	// A Slot numbers an object in one writer's WAL.
	Slot = layout.Slot
	// A Position is a place in the WAL: an Epoch and a Slot.
	Position = layout.Position
	// A TableID is a table's Owner, Epoch and Number. Its Name method gives the object.
	TableID = layout.TableID
	// A TableNumber counts the tables made in one epoch.
	TableNumber = layout.TableNumber
	// A Seq numbers a committed batch.
	Seq = kv.Seq
	// A Time counts milliseconds since the Unix epoch. Zero means none.
	Time = kv.Time
	// A Range is the keys from Start up to End, which is empty for no upper bound.
	Range = kv.Range
	// A Keyring is the same as db.Keyring.
	Keyring = crypt.Keyring
	// HookNames are the Operator, Filter and Prefixes that settings call for.
	HookNames = hook.Names
)
