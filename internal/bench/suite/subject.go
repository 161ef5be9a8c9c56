package suite

import (
	"context"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A subject is the database under test, through all its reopenings. It implements
// [service.Host].
type subject struct {
	url      string
	area     area // the objects at url
	options  db.Options
	db       *db.DB
	progress *progress
	name     string // of the workload

	// These are set by a workload that runs the database in other processes.
	stats func() db.Stats
	stop  func()
}

func (s *subject) DB() *db.DB { return s.db }

func (s *subject) Open(ctx context.Context) error {
	d, err := db.Open(ctx, s.url, &s.options)
	if err == nil {
		s.db = d
	}
	return err
}

func (s *subject) OpenReader(ctx context.Context) (*db.Reader, error) {
	options := withoutDisk(s.options)
	return db.OpenReader(ctx, s.url, &options)
}

// Crash relies on Close, which with an ended context writes nothing more.
func (s *subject) Crash() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.db.Close(ctx) // it reports the writes that the crash loses
}

func (s *subject) Say(text string) { s.progress.say("%s: %s", s.name, text) }

// release lets go of a database whose contents no longer matter. It gives uploads a
// moment to finish, so that none lands after the area is erased.
func (s *subject) release(ctx context.Context) {
	if s.stop != nil {
		s.stop()
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = s.db.Release(ctx)
}
