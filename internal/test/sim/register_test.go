package sim

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/slatekv/slatekv/db"
)

// An access is a call on a register, which holds "" when it is absent. It found
// old there, unless it is blind or found something else, and left value there.
type access struct {
	by               *handle
	called, returned tick
	key, old, value  string
	blind, other     bool
	wrote            bool
	unknown          db.Seq // set if its outcome is unknown
}

// useRegister makes one of the calls that the contract says are linearizable.
func (c *client) useRegister() {
	a := access{by: c.handle, key: pick(c.dice, registers...), called: c.tick()}
	key := []byte(a.key)
	ok := c.try("register "+a.key, func(ctx context.Context) (err error) {
		switch c.dice.IntN(8) {
		case 0:
			a.blind, a.wrote = true, true
			err = c.db.Delete(ctx, key)
		case 1, 2:
			a.blind, a.wrote, a.value = true, true, c.unique()
			err = c.db.Put(ctx, key, []byte(a.value))
		case 3, 4:
			a.old, a.value = c.lastSeen[a.key], c.unique()
			if a.old == "" {
				a.wrote, err = c.db.PutIfAbsent(ctx, key, []byte(a.value))
			} else {
				a.wrote, err = c.db.CompareAndSwap(ctx, key, []byte(a.old), []byte(a.value))
			}
			a.other = !a.wrote
		default:
			var row db.Row
			if row, err = c.db.GetRow(ctx, key, &db.ReadOptions{Durable: c.noWait}); errors.Is(err, db.ErrNotFound) {
				err = nil
			}
			a.old, a.value = string(row.Value), string(row.Value)
		}
		if unknown, ok := errors.AsType[*db.OutcomeUnknownError](err); ok {
			a.unknown, a.wrote, a.other = unknown.Seq, true, false
		}
		return err
	})
	a.returned = c.tick()
	if ok || a.unknown != 0 {
		c.lastSeen[a.key] = a.value
		c.notef("register %s: found %q (blind: %v, or rather not: %v), wrote %q: %v", a.key, a.old, a.blind, a.other, a.value, a.wrote)
		c.record(func() { c.accesses = append(c.accesses, a) })
	}
}

var registerModel = porcupine.Model{
	Init: func() any { return "" },
	Step: func(held, input, _ any) (bool, any) {
		a := input.(access)
		if !a.blind && (held == a.old) == a.other {
			return false, held
		} else if a.wrote {
			return true, a.value
		}
		return true, held
	},
}

// checkRegisters makes sure that the durable writes, and the reads on the current
// writer, are linearizable.
func (w *world) checkRegisters() {
	for _, key := range registers {
		var ops []porcupine.Operation
		for _, a := range w.accesses {
			replaced := slices.ContainsFunc(w.tenures, func(h *handle) bool {
				return h != a.by && a.by.opening < h.opened && h.opened < a.returned
			})
			if a.key != key || w.lost[a.unknown] || replaced && !a.wrote {
				continue
			}
			if a.unknown != 0 {
				a.returned = math.MaxInt64
			}
			ops = append(ops, porcupine.Operation{Input: a, Call: int64(a.called), Return: int64(a.returned)})
		}
		if result := porcupine.CheckOperationsTimeout(registerModel, ops, time.Minute); result != porcupine.Ok {
			w.failf("the history of register %s is not shown to be linearizable: %s", key, result)
		}
	}
}
