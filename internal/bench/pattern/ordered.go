package pattern

import "context"

// A queue holds the jobs from head up to tail. Its consumer does not remember where the
// head is, and so seeks past every job that it has ever deleted.
type queue struct {
	*client
	head, tail int
}

const queueDepth, jobSize = 100, 200

func newQueue(c *client) actor { return &queue{client: c, tail: queueDepth} }

func (q *queue) stage(n int) { q.Put(q.key(jobs, n), q.value(n, 0, jobSize), 0) }

func (q *queue) load(ctx context.Context) error { return q.loadEach(ctx, q.tail, q.stage) }

func (q *queue) step(ctx context.Context) error {
	q.stage(q.tail)
	if err := q.Commit(ctx); err != nil {
		return err
	}
	q.tail++
	if err := q.expectNext(ctx, jobs, 0, q.head, q.head+1, jobSize, false); err != nil {
		return err
	}
	q.Delete(q.key(jobs, q.head))
	q.head++
	return q.Commit(ctx)
}

func (q *queue) audit(ctx context.Context) error {
	return q.expectRun(ctx, jobs, q.head, q.tail, jobSize)
}

// A series holds the points from oldest up to next. When it has outgrown its window by a
// tenth, one range delete cuts it back.
type series struct {
	*client
	window, oldest, next int
}

const (
	pointSize = 32
	// One step in readEvery reads this many of the newest points, and as many of the oldest.
	readEvery, readPoints = 20, 10
)

func newSeries(c *client) actor {
	window := max(4*c.rows, readPoints)
	return &series{client: c, window: window, next: window}
}

func (s *series) stage(n int) { s.Put(s.key(points, n), s.value(n, 0, pointSize), 0) }

func (s *series) load(ctx context.Context) error { return s.loadEach(ctx, s.next, s.stage) }

func (s *series) step(ctx context.Context) error {
	s.stage(s.next)
	s.next++
	if s.next-s.oldest > s.window+s.window/10 {
		s.oldest = s.next - s.window
		s.DeleteRange(s.key(points, 0), s.key(points, s.oldest))
	}
	if err := s.Commit(ctx); err != nil || s.next%readEvery != 0 {
		return err
	}
	if err := s.expectNext(ctx, points, s.next-readPoints, s.next-readPoints, s.next, pointSize, true); err != nil {
		return err
	}
	return s.expectNext(ctx, points, 0, s.oldest, s.oldest+readPoints, pointSize, false)
}

func (s *series) audit(ctx context.Context) error {
	return s.expectRun(ctx, points, s.oldest, s.next, pointSize)
}
