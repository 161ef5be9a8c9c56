//go:build unix

package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/test/harness"
)

const roleVariable, writerRole, compactorRole = "SLATEKV_SIM_ROLE", "writer", "compactor"

// TestMain runs the tests or, in a child of TestRealKills, a role until it is killed.
func TestMain(m *testing.M) {
	offheap.Poison()
	harness.SeparateSmallValues()
	harness.ShareFewHotRows()
	role := os.Getenv(roleVariable)
	if role == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1) // the parent has died
	}()
	url, name := os.Args[1], os.Args[2]
	seed, err := strconv.ParseUint(os.Args[3], 10, 64)
	if err == nil && role == writerRole {
		err = writeForEver(context.Background(), url, name, newDice(seed))
	} else if err == nil && role == nodeRole {
		err = serveForEver(context.Background(), url, name, newDice(seed))
	} else if err == nil {
		err = compactForEver(context.Background(), url)
	}
	if role != writerRole || !errors.Is(err, db.ErrFenced) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Batch i of a stream adds a row, moves the stream's token on, and counts itself.
const countPrefix = "count/"

func rowKey(stream string, i int) string   { return fmt.Sprintf("row/%06d/%s", i, stream) }
func rowValue(stream string, i int) string { return strings.Repeat(rowKey(stream, i), i%16) }
func tokenKey(stream string, i int) string { return fmt.Sprintf("token/%s/%06d", stream, i) }

// writeForEver prints the stream and the number of each batch that is durable.
func writeForEver(ctx context.Context, url, name string, dice dice) error {
	d, err := db.Open(ctx, url, &db.Options{
		MergeOperator: db.Int64Add(), MemtableSize: 4 << 10 << dice.IntN(5), NoWAL: dice.oneIn(8), NoUpkeep: dice.oneIn(3),
		FlushInterval: 5 * time.Millisecond, MaxPutsPerSecond: 200, Lease: time.Second,
	})
	if err != nil {
		return err
	}
	var group errgroup.Group
	for n := range 4 {
		stream, dice := fmt.Sprint(name, "-", n), dice.fork()
		group.Go(func() error {
			for i := 1; ; i++ {
				var b db.Batch
				b.Put([]byte(rowKey(stream, i)), []byte(rowValue(stream, i)))
				b.Delete([]byte(tokenKey(stream, i-1)))
				b.Put([]byte(tokenKey(stream, i)), nil)
				b.Merge([]byte(countPrefix+stream), db.EncodeInt64(1))
				noWait := dice.oneIn(2)
				if _, err := d.Write(ctx, &b, &db.WriteOptions{NoWait: noWait}); err != nil {
					return err
				} else if !noWait {
					fmt.Println(stream, i)
				}
				time.Sleep(dice.upTo(4 * time.Millisecond))
			}
		})
	}
	return group.Wait()
}

// compactForEver also collects far more often than a compactor would.
func compactForEver(ctx context.Context, url string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return compactor.Run(ctx, url, &compactor.Options{PollInterval: 50 * time.Millisecond, Lease: time.Second})
	})
	group.Go(func() error {
		for sleep(ctx, 100*time.Millisecond) {
			if _, err := gc.RunOnce(ctx, url, nil); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}
