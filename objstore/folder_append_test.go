package objstore_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/slatekv/slatekv/objstore"
)

func TestAnAppendLandsOnlyAtItsOffsetAndCanBeRepeated(t *testing.T) {
	s, ctx, syncs := open(t, t.TempDir()), t.Context(), 0
	wantError(t, objstore.Append(ctx, s, "a", []byte("x"), 0), objstore.ErrNotExist, "")
	must(s.Put(ctx, "a", []byte("one"), absent))
	objstore.OnSync(t, func(string) error {
		syncs++
		return nil
	})
	for _, step := range []struct {
		data  string
		off   int64
		err   error
		holds string
		syncs int
	}{
		{"tw", 3, nil, "onetw", 1},
		{"two", 3, nil, "onetwo", 2}, // as after a write that was cut short
		{"two", 3, nil, "onetwo", 3},
		{"six", 3, objstore.ErrCondition, "onetwo", 3},
		{"six", 7, objstore.ErrCondition, "onetwo", 3},
		{"!", objstore.Anywhere, nil, "onetwo!", 4},
		{"six", 6, objstore.ErrCondition, "onetwo!", 4},
	} {
		wantError(t, objstore.Append(ctx, s, "a", []byte(step.data), step.off), step.err, "")
		if content(s, "a") != step.holds || syncs != step.syncs {
			t.Fatalf("after %+v the object holds %q, and there were %d syncs", step, content(s, "a"), syncs)
		}
	}
	if tail := must(objstore.Tail(ctx, s, "a", 3)); string(tail) != "two!" || syncs != 5 {
		t.Errorf("the tail is %q, after %d syncs", tail, syncs)
	}
	if tail := must(objstore.Tail(ctx, s, "a", 7)); len(tail) != 0 || syncs != 5 {
		t.Errorf("the empty tail is %q, after %d syncs", tail, syncs)
	}
	_, err := objstore.Tail(ctx, s, "a", 8)
	wantError(t, err, objstore.ErrShort, "")
}

func TestAnAppendWhoseSyncFailsIsNotTriedAgain(t *testing.T) {
	c, failure := objstore.NewClient(open(t, t.TempDir()), objstore.ClientOptions{}), error(syscall.ENOSPC)
	must(c.Put(t.Context(), "a", nil, absent))
	objstore.OnSync(t, func(string) (err error) {
		err, failure = failure, nil
		return err
	})
	err := c.Append(t.Context(), "a", []byte("x"), 0)
	wantError(t, err, syscall.ENOSPC, "power cut")
	if strings.Contains(err.Error(), objstore.ErrUnavailable.Error()) {
		t.Errorf("%v invites a retry", err)
	}
}

func TestNoAppendSucceedsBehindAnother(t *testing.T) {
	s, ctx := open(t, t.TempDir()), t.Context()
	objstore.OnSync(t, func(string) error { return nil })
	for range 300 {
		must(s.Put(ctx, "a", nil, always))
		var rival sync.WaitGroup
		rival.Go(func() { wantError(t, objstore.Append(ctx, s, "a", []byte("!"), objstore.Anywhere), nil, "") })
		var landed int64
		for objstore.Append(ctx, s, "a", []byte("x"), landed) == nil {
			landed++
		}
		rival.Wait()
		if before := strings.Index(content(s, "a"), "!"); int64(before) < landed {
			t.Fatalf("%d appends succeeded, but only %d precede the rival's", landed, before)
		}
	}
}

func TestAnUnconditionalAppendWritesTheWholeObjectAgain(t *testing.T) {
	written := func() (bytes int) {
		counts, err := os.ReadFile("/proc/self/io")
		if err != nil {
			t.Skip("the system does not count writes")
		}
		var read int
		must(fmt.Sscanf(string(counts), "rchar: %d\nwchar: %d", &read, &bytes))
		return bytes
	}
	s, old := open(t, t.TempDir()), strings.Repeat("0123456789", 100_000)
	must(s.Put(t.Context(), "a", []byte(old), absent))
	before := written()
	wantError(t, objstore.Append(t.Context(), s, "a", []byte("!"), objstore.Anywhere), nil, "")
	if n := written() - before; n < len(old) || content(s, "a") != old+"!" {
		t.Errorf("it wrote %d bytes, and left %d", n, len(content(s, "a")))
	}
}
