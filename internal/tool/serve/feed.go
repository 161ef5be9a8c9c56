package serve

import (
	"context"
	"time"

	"connectrpc.com/connect"

	"github.com/slatekv/slatekv/db"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// positionInterval is how often a feed that finds only receipts says how far it has come. Were
// it to say so each time, a client that saves its position here would feed itself for ever.
const positionInterval = 5 * time.Second

func (s *service) Feed(ctx context.Context, r *api.FeedRequest, stream *connect.ServerStream[api.FeedResponse]) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()
	err := s.feed(ctx, r, stream)
	callOf(ctx).writeWithin(replyTime)
	if s.stopping.Err() != nil {
		return errDraining
	}
	return err
}

func (s *service) feed(ctx context.Context, r *api.FeedRequest, stream *connect.ServerStream[api.FeedResponse]) error {
	keys, err := rangeOf(r.Range)
	if err != nil {
		return err
	}
	after := db.Seq(r.GetAfter())
	if r.After == nil {
		after = s.db.Stats().Durable
	}
	feed, err := s.db.Feed(ctx, after)
	if err != nil {
		return err
	}
	defer feed.Close()
	feed.Only(keys)

	call := callOf(ctx)
	var sent time.Time
	for commit := (db.Commit{Seq: after}); err == nil; commit, err = feed.Next(ctx) {
		reply, size := feedResponse(commit)
		if len(reply.Changes) == 0 && len(commit.Changes) > 0 && time.Since(sent) < positionInterval {
			continue
		}
		if err := call.hold(size); err != nil {
			return err
		}
		call.writeWithin(callTime)
		if err := stream.Send(reply); err != nil {
			return err
		}
		call.writeWithin(0)
		call.keep(0)
		sent = time.Now()
	}
	return err
}

// feedResponse returns what a client sees of a commit, and about how many bytes that holds.
func feedResponse(commit db.Commit) (reply *api.FeedResponse, size int) {
	reply = &api.FeedResponse{Seq: uint64(commit.Seq), Time: timestamp(commit.Time)}
	for _, c := range commit.Changes {
		if !reserved.Contains(c.Key) {
			reply.Changes = append(reply.Changes, changeOf(c))
			size += len(c.Key) + len(c.Value) + itemBytes
		}
	}
	return reply, size
}

// changeOf returns c in a form that Write takes.
func changeOf(c db.Change) *api.Change {
	switch c.Op {
	case db.OpDelete:
		return &api.Change{Op: &api.Change_Delete{Delete: c.Key}}
	case db.OpDeleteRange:
		return &api.Change{Op: &api.Change_DeleteRange{DeleteRange: &api.Range{Start: c.Range.Start, End: c.Range.End}}}
	}
	entry := &api.Entry{Key: c.Key, Value: c.Value, Expiry: &api.Entry_Permanent{Permanent: true}}
	if !c.Expires.IsZero() {
		entry.Expiry = &api.Entry_Expires{Expires: timestamp(c.Expires)}
	}
	if c.Op == db.OpMerge {
		return &api.Change{Op: &api.Change_Merge{Merge: entry}}
	}
	return &api.Change{Op: &api.Change_Put{Put: entry}}
}
