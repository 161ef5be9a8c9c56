package serve

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/slatekv/slatekv/db"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

// parallelGets is how many rows one GetMany fetches at once.
const parallelGets = 64

// A service is the calls of kv.proto.
type service struct {
	db       *db.DB
	maxReply int64           // of GetMany
	stopping context.Context // ends when feeds should
}

func (s *service) Get(ctx context.Context, r *api.GetRequest) (*api.GetResponse, error) {
	return get(ctx, s.db, r.Key, callOf(ctx).hold)
}

// get asks room for leave to hold the value before it fetches a large one.
func get(ctx context.Context, source db.Readable, key []byte, room func(size int) error) (*api.GetResponse, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	value, err := source.OpenValue(ctx, key, nil)
	if errors.Is(err, db.ErrNotFound) {
		return &api.GetResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	defer value.Close()
	if err := room(int(value.Size())); err != nil {
		return nil, err
	}
	reply := &api.GetResponse{Found: true, Value: make([]byte, value.Size())}
	_, err = io.ReadFull(value, reply.Value)
	return reply, err
}

func (s *service) GetMany(ctx context.Context, r *api.GetManyRequest) (*api.GetManyResponse, error) {
	if len(r.Keys) > maxItems {
		return nil, invalid("it may have %d keys", maxItems)
	}
	snapshot, err := s.db.Snapshot(nil)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()

	var size atomic.Int64
	room := func(n int) error {
		if size.Add(int64(n)) > s.maxReply {
			return tooLarge("reply", s.maxReply)
		}
		return callOf(ctx).hold(n)
	}
	results := make([]*api.GetResponse, len(r.Keys))
	group, groupCtx := errgroup.WithContext(ctx)
	// Each goroutine takes a stretch, because with keys in turn all would wait for the same block.
	stretch := (len(r.Keys) + parallelGets - 1) / parallelGets
	for first := 0; first < len(r.Keys); first += stretch {
		group.Go(func() (err error) {
			for i := first; i < min(first+stretch, len(r.Keys)) && err == nil; i++ {
				results[i], err = get(groupCtx, snapshot, r.Keys[i], room)
			}
			return err
		})
	}
	return &api.GetManyResponse{Results: results}, group.Wait()
}

func (s *service) Scan(ctx context.Context, r *api.ScanRequest) (*api.ScanResponse, error) {
	snapshot, err := s.db.Snapshot(nil) // the rows on both sides of the receipts are of one moment
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	return scan(ctx, snapshot, r)
}

func scan(ctx context.Context, source db.Readable, r *api.ScanRequest) (*api.ScanResponse, error) {
	keys, err := rangeOf(r.Range)
	if err != nil {
		return nil, err
	}
	parts := unreserved(keys)
	if r.Reverse {
		slices.Reverse(parts)
	}
	page, size, limit := new(api.ScanResponse), 0, int(min(cmp.Or(r.Limit, defaultPage), maxItems))
	call := callOf(ctx)
	for _, part := range parts {
		o := &db.ScanOptions{Reverse: r.Reverse, KeysOnly: r.KeysOnly, After: string(r.After), Limit: limit - len(page.Rows), Borrow: true}
		for row, err := range source.Scan(ctx, part, o) {
			if err == nil {
				err = call.hold(len(row.Key) + len(row.Value) + itemBytes)
			}
			if err != nil {
				return nil, err
			}
			key := bytes.Clone(row.Key)
			page.Rows = append(page.Rows, &api.Row{Key: key, Value: bytes.Clone(row.Value), Expires: timestamp(row.Expires)})
			size += len(row.Key) + len(row.Value)
			if len(page.Rows) == limit || size >= pageBytes {
				page.Next = key
				return page, nil
			}
		}
	}
	return page, nil
}

func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
