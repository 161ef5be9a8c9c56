package db

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/internal/inspect"
)

type (
	// A Checkpoint has the fields Name, Seq, Created, Expires and Clone.
	Checkpoint = inspect.Checkpoint
	// Info is a database at a glance.
	Info = inspect.Database
	// ObjectInfo is one stored object, decoded.
	ObjectInfo = inspect.Object
)

// A Source is the rows from which a clone or a backup is made.
type Source struct {
	URL        string
	Checkpoint string // empty for every write that is durable now
	Keys       Range  // the zero Range is every key
}

// Progress is how far long work has come, in bytes.
type Progress struct{ Done, Total int64 }

// AdminOptions configure work that reads a whole database.
type AdminOptions struct {
	Options
	// Progress, if set, is called as the work goes on, by one goroutine at a time.
	Progress func(Progress)
}

// A BackupReport says what a backup holds, and how much of it had to be sent.
type BackupReport struct {
	Seq         Seq   `json:"seq"` // the last write that it holds
	Tables      int   `json:"tables"`
	Bytes       int64 `json:"bytes"`
	Copied      int   `json:"copied"` // the tables that were not there already
	CopiedBytes int64 `json:"copied_bytes"`
}

// A VerifyReport says what was read, and what is damaged.
type VerifyReport struct {
	Objects int   `json:"objects"` // of every kind
	Tables  int   `json:"tables"`
	Slots   int   `json:"slots"` // of the WAL
	Rows    int64 `json:"rows"`  // the entries in those tables
	Bytes   int64 `json:"bytes"`
	// Damage has one error for each damaged object, in the order of their names.
	Damage []*CorruptError `json:"-"`
}

func CreateCheckpoint(ctx context.Context, url, name string, lifetime time.Duration, o *Options) (Checkpoint, error) {
	return Checkpoint{}, errors.ErrUnsupported
}
func (d *DB) Checkpoint(ctx context.Context, name string, lifetime time.Duration) (Checkpoint, error) {
	return Checkpoint{}, errors.ErrUnsupported
}
func Checkpoints(ctx context.Context, url string, o *Options) ([]Checkpoint, error) {
	return nil, errors.ErrUnsupported
}
func ExtendCheckpoint(ctx context.Context, url, name string, lifetime time.Duration, o *Options) (Checkpoint, error) {
	return Checkpoint{}, errors.ErrUnsupported
}
func DeleteCheckpoint(ctx context.Context, url, name string, o *Options) error {
	return errors.ErrUnsupported
}
func OpenCheckpoint(ctx context.Context, url, name string, o *Options) (*Reader, error) {
	return nil, errors.ErrUnsupported
}
func Clone(ctx context.Context, dst string, src Source, o *Options) error {
	return errors.ErrUnsupported
}
func Union(ctx context.Context, dst string, sources []Source, o *Options) error {
	return errors.ErrUnsupported
}
func Detach(ctx context.Context, url string, o *Options) error { return errors.ErrUnsupported }
func Backup(ctx context.Context, dst string, src Source, o *AdminOptions) (BackupReport, error) {
	return BackupReport{}, errors.ErrUnsupported
}
func Verify(ctx context.Context, url string, o *AdminOptions) (VerifyReport, error) {
	return VerifyReport{}, errors.ErrUnsupported
}
func VerifyCheckpoint(ctx context.Context, url, name string, o *AdminOptions) (VerifyReport, error) {
	return VerifyReport{}, errors.ErrUnsupported
}
func Destroy(ctx context.Context, url string, o *Options) error { return errors.ErrUnsupported }
func Describe(ctx context.Context, url string, o *Options) (Info, error) {
	return Info{}, errors.ErrUnsupported
}
func Inspect(ctx context.Context, url, object string, o *Options) (ObjectInfo, error) {
	return ObjectInfo{}, errors.ErrUnsupported
}
