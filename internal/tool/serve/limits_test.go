package serve

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	api "github.com/slatekv/slatekv/proto/slatekv/v1"
)

const small = 128 << 10 // as MaxRequest

func TestAMalformedRequestSaysWhatIsWrongAndChangesNothing(t *testing.T) {
	story(t, Options{}, func(n *node) {
		const write, putK = api.KVWriteProcedure, `{"put": {"key": "aw=="}}`
		json, binary := []string{"Content-Type", "application/json"}, []string{"Content-Type", "application/proto"}
		for _, c := range []struct {
			status                   int
			method, path, body, says string
			headers                  []string
		}{
			{400, "PUT", "/kv/", "", "key", nil},
			{400, "PUT", "/kv/what?why", "", "%3F", nil},
			{400, "DELETE", "/kv/what?", "", "%3F", nil},
			{400, "PUT", "/kv/k?ttl=60", "", "90s", nil},
			{400, "PUT", "/kv/k?ttl=0s", "", "positive", nil},
			{400, "PUT", "/kv/k", "", "If-Match", []string{"If-Match", `"1"`}},
			{400, "PUT", "/kv/k", "", "If-None-Match", []string{"If-None-Match", `"1"`}},
			{400, "PUT", "/kv/k", "", "128 bytes", []string{"Idempotency-Key", strings.Repeat("x", 129)}},
			{400, "PUT", "/kv/k", "", "UTF-8", []string{"Idempotency-Key", "\xff"}},
			{405, "POST", "/kv/k", "", "PUT", nil},
			{404, "GET", "/k", "", "/kv/KEY", nil},
			{400, "POST", write, "{}", "application/json", []string{"Content-Type", "application/x-www-form-urlencoded"}},
			{400, "POST", write, `{"changes": [` + putK + `], "condtions": []}`, "unknown field", json},
			{400, "POST", write, `{"changes": [{"put": {"key": "secret!"}}]}`, "base64", json},
			{400, "POST", write, `{"changes": ["secret"]}`, "unexpected token", json},
			{400, "POST", write, `{"changes": [{"put": {"key": secret}}]}`, "invalid value", json},
			{400, "POST", write, `{"changes": [` + putK + `, {}]}`, "change 2", json},
			{400, "POST", write, `{"changes": [{"put": {"key": "aw==", "expires": "0001-01-01T00:00:00Z"}}]}`, "expiry", json},
			{400, "POST", write, `{"changes": [` + strings.Repeat(putK+",", maxItems) + putK + `]}`, "10000", json},
			{400, "POST", write, `{"changes": [` + strings.Repeat("{},", maxFields) + `{}]}`, "too many", json},
			{400, "POST", write, strings.Repeat("\x0a\x00", maxFields+1), "too many", binary},
			{400, "POST", write, "\x0a\x02\x48\x01", "Change has no field 9", binary},
			{400, "POST", write, "\x10\x01", "no field 2", binary},
			{501, "POST", write, "", "without compression", append([]string{"Grpc-Encoding", "gzip"}, json...)},
			{501, "POST", write, "", "gzip", append([]string{"Content-Encoding", "gzip"}, json...)},
		} {
			text, _ := n.answers(c.status, c.method, c.path, c.body, c.headers...)
			n.Expect(strings.Contains(text, c.says) && !strings.Contains(text, "secret"), "%s %.60q: %q does not say %q, or says too much", c.path, c.body, text, c.says)
		}
		n.shows()
		n.holdsNothing()
	})
}

func TestRequestsAndRepliesHaveASize(t *testing.T) {
	story(t, Options{MaxRequest: small}, func(n *node) {
		full := strings.Repeat("x", small)
		n.answers(http.StatusNoContent, "PUT", "/kv/k", full)
		n.answers(http.StatusRequestEntityTooLarge, "PUT", "/kv/k", full+"x")
		status, _, _ := n.try("PUT", "/kv/k", io.MultiReader(strings.NewReader(full+"x"))) // of no stated length
		n.Expect(status == http.StatusRequestEntityTooLarge, "got %d", status)
		n.refused(Failure(n.grpc.Write(n.Ctx, &api.WriteRequest{Changes: []*api.Change{put("k", full)}})), connect.CodeResourceExhausted, "--max-request")
		n.refused(Failure(n.grpc.GetMany(n.Ctx, &api.GetManyRequest{Keys: [][]byte{[]byte("k"), []byte("k")}})), connect.CodeResourceExhausted)

		tx := n.transact(n.Ctx)
		tx.do(begin(""))
		tx.do(writeStep(put("a", full[:small/2])))
		n.refused(Failure(tx.try(writeStep(put("b", full[:small/2])))), connect.CodeResourceExhausted)

		huge := strings.Repeat(full, 2*sharedRequests) // which only the library can write
		n.Put(n.db, "huge="+huge)
		value, _ := n.answers(http.StatusOK, "GET", "/kv/huge", "")
		n.Expect(value == huge, "got %d bytes", len(value))
		n.holdsNothing()
	})
}

// stall sends text on a connection of its own, and then neither writes nor reads.
func (n *node) stall(text string) {
	conn, err := n.pipes.dial(n.Ctx, "", "")
	n.OK(err)
	n.Cleanup(func() { _ = conn.Close() })
	n.OK(Failure(io.WriteString(conn, text)))
	Pass(0)
}

func TestSlowClientsHoldLimitedMemoryForALimitedTime(t *testing.T) {
	full := strings.Repeat("x", small)
	for name, request := range map[string]string{
		"uploads":   fmt.Sprintf("PUT /kv/k HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", small, full[1:]),
		"downloads": "GET /kv/large HTTP/1.1\r\nHost: localhost\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			story(t, Options{MaxRequest: small}, func(n *node) {
				n.Put(n.db, "large="+full)
				for range sharedRequests * small / (small - ownBytes) {
					n.stall(request)
				}
				n.answers(http.StatusServiceUnavailable, "GET", "/kv/large", "")
				n.refused(Failure(n.grpc.Scan(n.Ctx, &api.ScanRequest{})), connect.CodeUnavailable, "memory")
				n.refused(Failure(n.grpc.Write(n.Ctx, &api.WriteRequest{Changes: []*api.Change{put("k", full[:small/2])}})), connect.CodeUnavailable, "memory")
				n.answers(http.StatusNoContent, "PUT", "/kv/small", "goes on")
				page, _ := n.answers(http.StatusOK, "GET", "/metrics", "")
				n.Expect(strings.Contains(page, `slatekv_serve_refusals_total{limit="bytes"} 3`), "the metrics miss the refusals")

				Pass(callTime + replyTime + time.Second)
				n.holdsNothing()
				n.answers(http.StatusOK, "GET", "/kv/large", "")
				n.answers(http.StatusNotFound, "GET", "/kv/k", "")
			})
		})
	}
}

func TestAFeedThatIsNotReadIsEnded(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.stall("POST " + api.KVFeedProcedure + " HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/connect+proto\r\nContent-Length: 5\r\n\r\n\x00\x00\x00\x00\x00")
		n.Expect(n.db.Stats().Feeds == 1, "the feed did not start")
		Pass(callTime + replyTime + time.Second)
		n.holdsNothing()
	})
}

func TestCallsAndStreamsHaveANumber(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.calls.limit, n.streams.limit = 3, 2
		n.follow(n.grpc, &api.FeedRequest{})
		n.transact(n.Ctx).do(begin(""))
		n.refused(Failure(n.transact(n.Ctx).try(begin(""))), connect.CodeUnavailable, "transactions and feeds")
		n.answers(http.StatusNoContent, "PUT", "/kv/k", "v")
		n.stall("PUT /kv/k HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\n")
		n.answers(http.StatusServiceUnavailable, "GET", "/kv/k", "")
		n.answers(http.StatusOK, "GET", "/healthz", "")
	})
}

func TestDrainingFinishesCallsAndEndsFeeds(t *testing.T) {
	story(t, Options{DrainDelay: 5 * time.Second}, func(n *node) {
		feed, tx := n.follow(n.grpc, &api.FeedRequest{}), n.transact(n.Ctx)
		tx.do(begin(""))
		n.answers(http.StatusOK, "GET", "/readyz", "")
		n.stop()
		Pass(time.Second)
		n.answers(http.StatusServiceUnavailable, "GET", "/readyz", "")
		n.answers(http.StatusOK, "GET", "/healthz", "")
		n.answers(http.StatusNotFound, "GET", "/kv/k", "")

		Pass(5 * time.Second)
		n.Expect(!feed.Receive(), "the feed goes on")
		n.refused(feed.Err(), connect.CodeUnavailable, "stopping")
		tx.do(writeStep(put("k", "v")))
		tx.do(commitStep)
		n.TakesAtMost(2*time.Second, func() { n.OK(n.stopped()) })
		n.Holds(n.db, Rows{"k": "v"})
	})
}

func TestTheServerEndsWithItsDatabase(t *testing.T) {
	story(t, Options{}, func(n *node) {
		n.OpenDB("app")
		n.Fails(n.stopped(), db.ErrFenced)
	})
}

func FuzzHandlers(f *testing.F) {
	paths := []string{api.KVGetProcedure, api.KVGetManyProcedure, api.KVScanProcedure, api.KVWriteProcedure, api.KVTransactProcedure, "/kv/k"}
	types := []string{"application/proto", "application/json", "application/grpc", "application/connect+json", "application/grpc-web"}
	encode := func(framed bool, messages ...proto.Message) (all []byte) {
		for _, m := range messages {
			data, _ := proto.Marshal(m)
			if framed {
				all = append(all, 0, 0, 0, 0, byte(len(data)))
			}
			all = append(all, data...)
		}
		return all
	}
	changes := []*api.Change{put("a", "1"), merge("a", "2"), remove("b"), removeRange(&api.Range{Start: []byte("\xff")})}
	f.Add(uint8(1), uint8(0), encode(false, &api.GetManyRequest{Keys: [][]byte{[]byte("a")}}))
	f.Add(uint8(2), uint8(2), encode(true, &api.ScanRequest{Range: &api.Range{Prefix: []byte("\xff")}, After: []byte("b"), Limit: 2, Reverse: true}))
	f.Add(uint8(3), uint8(0), encode(false, &api.WriteRequest{RequestId: "id", Changes: changes, Conditions: []*api.Condition{absent("b"), equals("a", "12")}}))
	f.Add(uint8(3), uint8(1), []byte(`{"changes": [{"put": {"key": "aw==", "ttl": "1s"}}, {"merge": {"key": "aw==", "expires": "2200-01-01T00:00:00Z"}}]}`))
	f.Add(uint8(4), uint8(2), encode(true, begin("id"), getStep("a"), writeStep(changes...), scanStep, commitStep))
	f.Add(uint8(5), uint8(0), []byte("value"))

	w := NewWorld(f, objstore.NewMemory())
	w.Base.MergeOperator, w.Base.NoUpkeep, w.Base.MaxPutsPerSecond = db.Append(), false, 1e6
	var log bytes.Buffer
	d := w.OpenDB("app")
	s := New(d, Options{Access: new(Access), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	w.Put(d, reservedPrefix+"kept=receipt")
	f.Fuzz(func(t *testing.T, path, kind uint8, body []byte) {
		r := httptest.NewRequest(http.MethodPost, base+paths[int(path)%len(paths)], bytes.NewReader(body))
		if !isRPC(r) {
			r.Method = "PUT"
		}
		r.ProtoMajor = 2
		r.Header.Set("Content-Type", types[int(kind)%len(types)])
		s.ServeHTTP(httptest.NewRecorder(), r)
		receipt, err := d.Get(t.Context(), []byte(reservedPrefix+"kept"))
		if stats := d.Stats(); string(receipt) != "receipt" || log.Len() > 0 || s.memory.used.Load() != 0 || stats.Transactions+stats.Cursors+stats.Snapshots > 0 {
			t.Fatalf("the receipt is %q, %v; %d bytes are held; the log says %q; %+v", receipt, err, s.memory.used.Load(), &log, stats)
		}
	})
}
