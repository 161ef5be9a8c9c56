package kv

import (
	"bytes"
	"errors"
	"fmt"
)

// The kinds of failure. Package db documents what a caller should do about each.
var (
	ErrNotFound       = errors.New("not found")
	ErrConflict       = errors.New("conflict")
	ErrInvalid        = errors.New("invalid")
	ErrClosed         = errors.New("closed")
	ErrFenced         = errors.New("fenced")
	ErrUnavailable    = errors.New("unavailable")
	ErrCorrupt        = errors.New("corrupt")
	ErrExpired        = errors.New("expired")
	ErrOutcomeUnknown = errors.New("outcome unknown")
	ErrLost           = errors.New("lost")
)

// ErrNoDatabase is a kind of ErrInvalid.
var ErrNoDatabase = fmt.Errorf("%w: there is no database here", ErrInvalid)

// A CorruptError names a stored object that is damaged or missing.
type CorruptError struct {
	Object string // the object's name below the database's URL
	Err    error  // what is wrong with it
}

// Corrupt returns a [CorruptError] for object.
func Corrupt(object string, err error) error { return &CorruptError{object, err} }

func (e *CorruptError) Error() string { return fmt.Sprintf("%s is corrupt: %v", e.Object, e.Err) }

// Unwrap makes the error match both ErrCorrupt and its cause.
func (e *CorruptError) Unwrap() []error { return []error{ErrCorrupt, e.Err} }

// An OutcomeUnknownError reports a write that has its sequence number but was
// not seen to become durable. Waiting on Seq, from any handle, settles it.
type OutcomeUnknownError struct {
	Seq Seq
	Err error // why the wait ended
}

func (e *OutcomeUnknownError) Error() string {
	return fmt.Sprintf("outcome unknown for write %d: %v", e.Seq, e.Err)
}

// Unwrap makes the error match both ErrOutcomeUnknown and its cause.
func (e *OutcomeUnknownError) Unwrap() []error { return []error{ErrOutcomeUnknown, e.Err} }

// A KeyError is a failure that concerns one row. Its text leaves the key out, because
// errors end up in logs, and keys may be secret.
type KeyError struct {
	Key []byte
	Err error
}

// ForKey returns a [KeyError] that holds a copy of key.
func ForKey(key []byte, err error) error { return &KeyError{bytes.Clone(key), err} }

func (e *KeyError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *KeyError) Unwrap() error { return e.Err }
